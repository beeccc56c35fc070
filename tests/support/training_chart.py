"""Reads what the live chart of training has drawn."""

from tests.support.browser import PATIENCE_MS
from tests.support.stack import eventually

OPTION = """async (plot) => (await import("/ui/static/vendor/echarts-6.1.0.js"))
    .getInstanceByDom(plot)?.getOption()"""


def option(page):
    return page.locator("#training .plot").evaluate(OPTION) or {"series": []}


def drawn(page, series, check=bool):
    """The points of a series such as `trial 0 value`, once they pass the check."""

    def points():
        found = (each["data"] for each in option(page)["series"] if each and each["id"] == series)
        known = [point for point in next(found, []) if point[1] is not None]
        return known and check(known) and known

    return eventually(points, series, PATIENCE_MS / 1000)
