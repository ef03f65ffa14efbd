"""`stowage doctor`: read a cluster and its cloud, and say what would stop Stowage working. Nothing is changed."""

from stowage.controllers.doctor import installation, plugins, pools, rivals
from stowage.controllers.doctor.facts import Facts, gather
from stowage.controllers.doctor.findings import Checkup, Finding, Severity, Verdict

__all__ = ["Checkup", "Facts", "Finding", "Severity", "examine", "gather"]

_CHECKS = {
    "installation": installation.check_replicas,
    "permissions": installation.check_permissions,
    "webhooks": installation.check_webhooks,
    "device plugin": plugins.check_plugins,
    "schedulers": rivals.check_schedulers,
    "autoscalers": rivals.check_autoscalers,
    "cloud": pools.check_cloud,
    "taints": pools.check_taints,
    "templates": pools.check_templates,
}


def examine(facts: Facts) -> Checkup:
    findings = []
    for name, check in _CHECKS.items():
        verdicts = list(check(facts))
        verdicts += (Verdict(Severity.SKIPPED, why, fix) for why, fix in facts.unread.get(name, ()))
        # A check ends by saying what it found in order, which stands only if it found nothing else.
        amiss = [each for each in verdicts if each.severity is not Severity.OK]
        findings += [Finding(name, *each) for each in amiss or verdicts]
    return Checkup(findings=findings)
