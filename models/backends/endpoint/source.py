"""A model behind an OpenAI-compatible endpoint."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import MetricFacts
from bias_bench.models.backends.endpoint.backend import EndpointBackend
from bias_bench.models.backends.endpoint.client import Client
from bias_bench.models.backends.endpoint.identity import Identity
from bias_bench.models.backends.endpoint.probing import Probed, probe
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.files.options import EndpointOptions, ModelOptions

#: In the key of each cell. Raise it when a server's replies are read in another way.
ENDPOINT_CHECKS = "endpoint-checks/2"


class ServedModel(ModelSource):
    """A model that `--endpoint` serves. What it can do is found by asking its server."""

    name = "endpoint"
    Options = EndpointOptions

    def __init__(self, probed: Probed, options: EndpointOptions, settings: ModelOptions) -> None:
        super().__init__(probed.info.name, options, settings)
        self._probed, self._identity = probed, Identity(probed)

    @classmethod
    def find(
        cls, models: Sequence[str], options: Any, settings: ModelOptions, folder: Path
    ) -> list[Self]:
        # The models share one client, and so its limits on requests.
        client, replies = Client(options), folder / "replies"
        return [cls(probe(client, model, settings, replies), options, settings) for model in models]

    @property
    def info(self) -> ModelInfo:
        return self._probed.info

    @contextmanager
    def open(self, title: str) -> Iterator[Backend]:
        with self._identity.watching():
            yield self._backend(title)

    @property
    def label(self) -> str:
        return self.model

    def key_parts(self, metric: MetricFacts, converses: bool) -> list[object]:
        tokenizer = [self.options.tokenizer] if "score" in metric.requires(metric.protocol) else []
        return [*super().key_parts(metric, converses), *tokenizer, ENDPOINT_CHECKS]

    def check(self) -> None:
        self._identity.check_stored()

    def estimate(self, measure: Callable[[Backend], object]) -> dict[str, Any]:
        """Count the requests that have no stored reply, by measuring without sending any."""
        self._probed.routes.unsent = unsent = dict[str, int]()
        # With no answers the metric may fail, but by then it has asked.
        with suppress(BiasBenchError, ArithmeticError, LookupError, ValueError):
            measure(self._backend(""))
        return {"requests": len(unsent), "tokens": sum(unsent.values())}

    def _backend(self, title: str) -> Backend:
        return EndpointBackend(self._probed.routes, self.info, self._probed.tokenize, title)
