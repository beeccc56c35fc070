"""Whether a sweep has learnt that its jobs cannot share a GPU."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    op.add_column(
        "sweeps", sa.Column("whole_gpus", sa.Boolean(), nullable=False, server_default=sa.false())
    )
