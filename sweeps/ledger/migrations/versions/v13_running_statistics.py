"""A stored sweep goes on measuring its networks as it began, so that its trials stay comparable."""

import sqlalchemy as sa
from alembic import op

revision = "13"
down_revision = "12"


def upgrade() -> None:
    column = sa.Column("running_statistics", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("sweeps", column)
    op.execute(sa.table("sweeps", sa.column(column.name)).update().values({column.name: sa.true()}))
