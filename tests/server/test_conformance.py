"""The whole conformance suite through the remote client: the agent's steps and the operator's."""

import socket
import threading

import pytest
import uvicorn

from runlatch.scenarios.doors import PythonDoor
from runlatch.sdk.remote import RemoteEngine
from runlatch.server import credentials
from runlatch.server.app import App
from runlatch.server.settings import Settings
from runlatch.server.tenants import Hosted
from tests.conformance.suite import conformance


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The server runs in this process, so that a scenario can move its clock."""
    config = tmp_path_factory.mktemp("server") / "runlatch.yaml"
    config.write_text("tenant: unused")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = App(Settings(config=str(config), port=listener.getsockname()[1]))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield app.site
        server.should_exit = True
        thread.join()
    app.site.close()


class Clients:
    """An engine that sends each message with the token of whoever it is from."""

    def __init__(self, url, tenant):
        self._url, self._tenant, self._clients = url, tenant, {}

    def _client(self, name, role, groups=()):
        if (name, role) not in self._clients:
            token = credentials.issue(self._tenant, "token", name, role, groups)
            self._clients[name, role] = RemoteEngine(self._url, token)
        return self._clients[name, role]

    def __getattr__(self, verb):
        return lambda message: getattr(self._client(message.run.agent, "agent"), verb)(message)

    def act(self, message, actor):
        return self._client(actor.name, "admin", actor.groups).act(message, actor)

    def query(self, message):
        return self._client("operator", "admin").query(message)

    def close(self):
        for client in self._clients.values():
            client.close()


class RemoteDoor(PythonDoor):
    def close(self):
        self.engine.close()


@conformance()
def test_remote_client(case, served, tmp_path):
    def make_door(setting):
        hosted = Hosted(setting.engine, served.tenants.get("unused").lanes)
        served.tenants.by_hint[credentials.tenant_hint(hosted.name)] = hosted
        return RemoteDoor(setting._replace(engine=Clients(served.settings.url, setting.engine.tenant)))

    case.play(make_door, tmp_path, store=":memory:")
