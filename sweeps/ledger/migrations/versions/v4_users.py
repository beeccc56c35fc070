"""Users, their usage, and each sweep's owner, uploaded code, packages, secrets and amendments."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    users = op.create_table(
        "users",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("token_hash", sa.Text(), unique=True),
        sa.Column("max_cpus", sa.Integer()),
        sa.Column("max_gpus", sa.Integer()),
        sa.Column("cpu_hours", sa.Double(), nullable=False),
        sa.Column("gpu_hours", sa.Double(), nullable=False),
    )
    op.bulk_insert(users, [{"name": "admin", "admin": True, "cpu_hours": 0, "gpu_hours": 0}])
    op.add_column("sweeps", sa.Column("owner", sa.Text(), nullable=False, server_default="admin"))
    op.add_column("sweeps", sa.Column("workers", sa.Integer(), nullable=False, server_default="0"))
    for name in ("code", "packages", "secrets", "amendments"):
        op.add_column("sweeps", sa.Column(name, sa.JSON()))
