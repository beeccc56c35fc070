"""The keys of the requests that have changed a sweep, so that a repeated one acts once."""

import sqlalchemy as sa
from alembic import op

revision = "12"
down_revision = "11"


def upgrade() -> None:
    op.create_table(
        "receipts",
        sa.Column("sweep_id", sa.Text(), sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("outcome", sa.JSON(), nullable=False),
    )
