"""Runs the mirror's loop in this process, one tick at a time."""

from concurrent.futures import Executor, Future

from depthsweep.sweeps.processes.messages import MirrorOrders


class AtOnce(Executor):
    def submit(self, work, *arguments):
        job = Future()
        try:
            job.set_result(work(*arguments))
        except Exception as error:
            job.set_exception(error)
        return job


def settle(loop):
    for _ in range(50):
        if not loop.tick():
            return
    raise AssertionError("the loop is still busy")


def orders_for(rig, tracking_uri):
    return MirrorOrders(
        home=rig.settings.home,
        database_url=rig.settings.ledger_url,
        storage_url=rig.settings.storage_url,
        tracking_uri=tracking_uri,
        own_store=True,
        only=None,
    )
