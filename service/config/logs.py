"""Structured logs: one JSON object a line. Fields passed as `extra` become its keys."""

import json
import logging
from datetime import UTC, datetime

LOG_BYTES = 10 * 2**20
"""A log file is set aside at this size."""
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def send_logs_to(handler: logging.Handler) -> None:
    handler.setFormatter(JsonFormatter())
    # Other libraries speak only of trouble: httpx, for one, would log a webhook's address.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("depthsweep").setLevel(logging.INFO)
