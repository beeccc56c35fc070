"""The ledger's tables. A change here needs a migration, and a new entry in `VERSIONS`."""

import sqlalchemy as sa

VERSIONS = ("1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13")
VERSION_TABLE = "depthsweep_version"


def storable(text: str | None) -> str | None:
    """Text from users and their programs, less what PostgreSQL or UTF-8 cannot hold."""
    return text and text.replace("\0", "\ufffd").encode(errors="replace").decode()


class Text(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return storable(value)


metadata = sa.MetaData()

sweeps = sa.Table(
    "sweeps",
    metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("state", Text, nullable=False),
    sa.Column("reason", Text),
    sa.Column("spec", sa.JSON, nullable=False),
    sa.Column("warnings", sa.JSON, nullable=False),
    sa.Column("data", sa.JSON),
    # Of the spec, data and code at submission, to recognise the same sweep again.
    sa.Column("digest", Text, nullable=False, index=True),
    sa.Column("idempotency_key", Text, unique=True),
    sa.Column("planned", sa.Integer),
    sa.Column("searched", sa.Integer, nullable=False, default=0),
    sa.Column("closed", sa.Boolean, nullable=False, default=False),
    sa.Column("search_cancelled", sa.Boolean, nullable=False, default=False),
    # Kept up with every change, so that a list never reads the trials.
    sa.Column("open_jobs", sa.Integer, nullable=False, default=0),
    sa.Column("counts", sa.JSON, nullable=False),
    sa.Column("best_number", sa.Integer),
    sa.Column("winner", sa.Integer),
    sa.Column("slots", sa.Integer, nullable=False, default=0),
    sa.Column("seconds", sa.Double, nullable=False, default=0.0),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
    sa.Column("endings", sa.Integer, nullable=False, default=0),
    sa.Column("revision", sa.Integer, nullable=False, default=0),
    sa.Column("mirrored_revision", sa.Integer, nullable=False, default=-1),
    sa.Column("unmirrored_since", sa.Double),
    sa.Column("mlflow_experiment_id", Text),
    sa.Column("mlflow_run_id", Text),
    # Apart from the spec, which is shown to all: such an address is often a secret.
    sa.Column("webhook", Text),
    sa.Column("notify_at", sa.Double),
    sa.Column("needs_cleanup", sa.Boolean, nullable=False, default=False),
    sa.Column("deleted", sa.Boolean, nullable=False, default=False),
    sa.Column("owner", Text, nullable=False, server_default="admin"),
    sa.Column("workers", sa.Integer, nullable=False, server_default="0"),
    sa.Column("code", sa.JSON),
    sa.Column("packages", sa.JSON),
    # The values of the spec's `environment.secrets`, which only the sweep's jobs are given.
    sa.Column("secrets", sa.JSON),
    sa.Column("amendments", sa.JSON),
    sa.Column("pause_cause", Text),
    sa.Column("pause_now", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("whole_gpus", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("running_statistics", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_sweeps_state", "state", "position"),
)

trials = sa.Table(
    "trials",
    metadata,
    sa.Column("sweep_id", Text, sa.ForeignKey("sweeps.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("state", Text, nullable=False),
    sa.Column("reason", Text),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("draw", sa.JSON, nullable=False),
    sa.Column("role", Text, nullable=False, server_default="search"),
    sa.Column("parent", sa.Integer),
    sa.Column("group", sa.JSON(none_as_null=True)),
    sa.Column("seeds", sa.JSON, nullable=False),
    sa.Column("first_seeds", sa.Integer, nullable=False),
    sa.Column("open_jobs", sa.Integer, nullable=False),
    sa.Column("curve_replicates", sa.JSON, nullable=False),
    sa.Column("settled_epochs", sa.Integer, nullable=False),
    sa.Column("epochs_done", sa.Integer, nullable=False, default=0),
    sa.Column("metrics", sa.JSON, nullable=False),
    # Each metric's mean and interval, which would take a list of trials most of its time.
    sa.Column("summaries", sa.JSON, nullable=False),
    # The objective's `rank_key`, stored so that the best trials are an index look-up.
    sa.Column("score", sa.Double),
    sa.Column("tiebreak", sa.Double),
    sa.Column("seconds", sa.Double, nullable=False, default=0.0),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("model", Text),
    sa.Column("started_at", sa.Double),
    sa.Column("ended_at", sa.Double),
    sa.Column("revision", sa.Integer, nullable=False, default=0),
    sa.Column("mlflow_run_id", Text),
    sa.Column("mirrored_seeds", sa.Integer),
    sa.Column("mirrored_epochs", sa.Integer, nullable=False, default=0),
    sa.Column("mirrored_revision", sa.Integer, nullable=False, default=-1),
    sa.Index("ix_trials_state", "sweep_id", "state", "number"),
    sa.Index("ix_trials_score", "sweep_id", "score"),
    sa.Index("ix_trials_revision", "sweep_id", "revision"),
)

replicates = sa.Table(
    "replicates",
    metadata,
    sa.Column("sweep_id", Text, sa.ForeignKey("sweeps.id"), primary_key=True),
    sa.Column("trial", sa.Integer, primary_key=True),
    sa.Column("index", sa.Integer, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("seed", sa.Integer, nullable=False),
    sa.Column("job", sa.Integer, nullable=False),
    sa.Column("state", Text, nullable=False),
    sa.Column("reason", Text),
    sa.Column("epochs_done", sa.Integer, nullable=False),
    sa.Column("metrics", sa.JSON, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("checkpoint", Text),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("ended_at", sa.Double),
    sa.Column("epochs_lost", sa.Integer, nullable=False, server_default="0"),
    sa.Column("unstored", sa.JSON),
    sa.Index("ix_replicates_state", "sweep_id", "state", "trial"),
)

epochs = sa.Table(
    "epochs",
    metadata,
    sa.Column("sweep_id", Text, sa.ForeignKey("sweeps.id"), primary_key=True),
    sa.Column("trial", sa.Integer, primary_key=True),
    sa.Column("replicate", sa.Integer, primary_key=True),
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("metrics", sa.JSON, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("recorded_at", sa.Double, nullable=False),
)

receipts = sa.Table(
    "receipts",
    metadata,
    sa.Column("sweep_id", Text, sa.ForeignKey("sweeps.id"), primary_key=True),
    # The `Idempotency-Key` of a request that changed the sweep.
    sa.Column("key", Text, primary_key=True),
    sa.Column("digest", Text, nullable=False),
    sa.Column("outcome", sa.JSON, nullable=False),
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("token", Text, nullable=False),
    sa.Column("machine", Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("process_started_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

users = sa.Table(
    "users",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("admin", sa.Boolean, nullable=False),
    sa.Column("token_hash", Text, unique=True),
    sa.Column("max_cpus", sa.Integer),
    sa.Column("max_gpus", sa.Integer),
    sa.Column("cpu_hours", sa.Double, nullable=False, default=0.0),
    sa.Column("gpu_hours", sa.Double, nullable=False, default=0.0),
)

sign_ins = sa.Table(
    "sign_ins",
    metadata,
    sa.Column("cookie_hash", Text, primary_key=True),
    # Of the user's token that it was made with. Null for the service's own token.
    sa.Column("token_hash", Text),
    sa.Column("expires_at", sa.Double, nullable=False),
)
