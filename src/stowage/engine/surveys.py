"""Each demand's fit and packing score on every node, recomputed only where a node has changed."""

from dataclasses import dataclass

import numpy as np

from stowage.engine import kernel, layout
from stowage.engine.asks import Translator
from stowage.engine.attributes import Attributes
from stowage.engine.cache import Recent
from stowage.engine.layout import Outlook
from stowage.engine.ledger import Ledger, padded
from stowage.engine.mix import Mix
from stowage.model.shape import Demand, Policy

_CACHE_BYTES = 64 << 20
_MOST_DEMANDS = 2048
_POLICIES = {Policy.COMPACT: kernel.COMPACT, Policy.BINPACK: kernel.BINPACK, Policy.SPREAD: kernel.SPREAD}


@dataclass(slots=True)
class Survey:
    findings: layout.Records
    mix_version: int = 0

    @property
    def refusals(self) -> layout.Integers:
        return self.findings["refusal"]

    @property
    def scores(self) -> layout.Floats:
        return self.findings["score"]


class Surveys:
    def __init__(self, ledger: Ledger, attributes: Attributes, mix: Mix) -> None:
        self._ledger, self._attributes, self._mix = ledger, attributes, mix
        self.translator = Translator(ledger)
        self.cache: Recent[tuple[Demand, Policy], Survey] = Recent(_MOST_DEMANDS)

    def outlook(self) -> Outlook:
        return self._mix.outlook(self._attributes, self.translator)

    def of(self, demand: Demand, policy: Policy) -> Survey:
        ledger = self._ledger
        survey = self.cache.get((demand, policy))
        if survey is None:
            self.cache.limit = min(_MOST_DEMANDS, _CACHE_BYTES // (layout.FINDING.itemsize * len(ledger) + 1))
            survey = self.cache.put((demand, policy), Survey(np.zeros(len(ledger), layout.FINDING)))
        elif len(survey.findings) < len(ledger):
            survey.findings = padded(survey.findings, len(ledger))
        if policy is Policy.COMPACT and survey.mix_version != self._mix.version:
            survey.mix_version = self._mix.version
            survey.findings["stamp"][survey.refusals == 0] = 0
        ask = self.translator.needs(demand).largest
        kernel.survey(survey.findings, _POLICIES[policy], self._ledger.stock, ask, self.outlook())
        return survey

    def refusal_on(self, row: int, demand: Demand) -> int:
        ask = self.translator.needs(demand).largest
        return kernel.node_refusal(row, self._ledger.stock, ask)

    def fits_in(self, stock: layout.Stock, demand: Demand) -> layout.Mask:
        """The nodes that would have room if this were their stock."""
        ask, supposed = self.translator.needs(demand).largest, Survey(np.zeros(len(stock.nodes), layout.FINDING))
        kernel.survey(supposed.findings, kernel.BINPACK, stock, ask, self.outlook())
        return ~supposed.refusals.astype(np.bool_)
