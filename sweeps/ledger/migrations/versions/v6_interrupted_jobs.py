"""How a sweep is being paused, the epochs that a replicate lost, and results that wait for room."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("pause_cause", sa.Text()))
    op.add_column(
        "sweeps", sa.Column("pause_now", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE sweeps SET pause_cause = reason WHERE state = 'pausing'")
    op.add_column(
        "replicates", sa.Column("epochs_lost", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("replicates", sa.Column("unstored", sa.JSON()))
