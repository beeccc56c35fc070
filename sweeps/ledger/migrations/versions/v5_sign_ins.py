"""The browsers that are signed in, so that signing out can end a sign-in on the server."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("cookie_hash", sa.Text(), primary_key=True),
        sa.Column("token_hash", sa.Text()),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
