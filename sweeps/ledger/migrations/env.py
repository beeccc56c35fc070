"""Alembic's entry point. `Database.migrate` supplies the connection and its transaction."""

from alembic import context

from depthsweep.sweeps.ledger.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
