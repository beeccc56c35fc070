"""A dashboard with users that takes code, and has no cluster."""

from contextlib import contextmanager

from depthsweep.service.client import Client
from tests.support.browser import served

TOKEN = "token-secret-4711"


class Lab:
    def __init__(self, url, service):
        self.url, self.service = url, service
        self.clients = {"admin": Client(url, TOKEN)}
        self.tokens = {"admin": TOKEN}
        self.admin = self.clients["admin"]

    def user(self, name, **options):
        if name not in self.tokens:
            self.tokens[name] = self.admin.add_user(name, **options).token
            self.clients[name] = Client(self.url, self.tokens[name])
        return self.clients[name]

    def visit(self, page, path, name="admin"):
        self.user(name)
        form = {"token": self.tokens[name]}
        page.request.post(f"{self.url}/ui/sign-in", form=form, max_redirects=0)
        page.goto(self.url + path)


@contextmanager
def lab_at(home):
    with served(home, token=TOKEN) as (url, service):
        service.settings.allow_code = True
        yield Lab(url, service)
