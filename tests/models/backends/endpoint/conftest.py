import json

import pytest


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("bias_bench.models.backends.endpoint.client.FIRST_WAIT_SECONDS", 0)


@pytest.fixture
def ask(cli, chat_data):
    """Run BBQ on a server. Gives the exit status, the records by score, and stderr."""

    def run(server, *flags, metrics="bbq", files=chat_data):
        names = (metric.partition(":")[0] for metric in metrics.split(","))
        data = [f"--data={name}={files[name]}" for name in names if name in files]
        with server.running() as url:
            arguments = "--endpoint", url, "--model", "m", "--metrics", metrics, *data, "--json"
            status, out, err = cli("run", *arguments, *flags)
        return status, {record["score"]: record for record in json.loads(out or "[]")}, err

    return run
