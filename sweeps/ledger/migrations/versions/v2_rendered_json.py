"""Each sweep's and trial's JSON, stored beside it."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table in ("sweeps", "trials"):
        op.add_column(table, sa.Column("rendered_revision", sa.Integer(), nullable=True))
        op.add_column(table, sa.Column("rendered", sa.LargeBinary(), nullable=True))
