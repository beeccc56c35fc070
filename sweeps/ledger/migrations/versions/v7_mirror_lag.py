"""Since when MLflow has had less of each sweep than the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("unmirrored_since", sa.Double()))
