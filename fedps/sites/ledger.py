"""A site's own account of a run: a short verdict, and a file with all that its log says of it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from fedps.dp.budget import epsilon_of_clients
from fedps.protocol.schema import printable
from fedps.session.client import Client
from fedps.sites.audit_log import Entry, read_log
from fedps.sites.checks import account_in
from fedps.sites.site_file import SiteConfig
from fedps.storage.files import write_atomically
from privacy import Mechanism


def verdict_of(client: Client, mechanism: Mechanism, rows: str = "its rows") -> list[str]:
    """What holds of the client's rows after this run, counting the earlier ones in its records."""
    if not mechanism.noisy and not client.has_released_exact_totals:
        return [f"The site has sent no exact total over {rows}."]
    if not mechanism.noisy:
        rules = str(client.policy.rules) or "no rules"
        return [f"The totals over {rows} were exact, under {rules}. No ε holds for them."]
    if client.has_released_exact_totals:
        return [f"These totals had noise, but no ε holds for {rows}: earlier totals were exact."]
    own = client.policy.budget_over(mechanism) or mechanism
    account = account_in(client.records, client.policy, own)
    epsilon = epsilon_of_clients(own, {account})
    if account.spent and not client.releases.is_complete:
        return [
            f"The runs with noise together bound what they tell of one of {rows} by "
            f"ε = {epsilon:.4g}. The site's records began under release 0.2.0, and do not say "
            f"whether it also sent exact totals then. If it did, no ε holds for {rows}."
        ]
    return [f"All runs together bound what anyone learns of one of {rows} by ε = {epsilon:.4g}."]


def write_ledger(
    path: Path, config: SiteConfig, verdict: Sequence[str], sessions: Collection[str]
) -> None:
    """Errors stay in the log alone, since they may quote cells."""
    # A site that could not write its log has answered nothing.
    logged = read_log(config.log_path) if config.log_path.is_file() else ()
    entries = (entry for entry in logged if isinstance(entry, Entry))
    details = dict.fromkeys(
        f"  - {entry.event}: {text}"
        for entry in entries
        if entry.run in sessions and entry.event != "refused"
        for text in entry.details
    )
    lines = [f'The ledger of site "{config.name}"', *(f"  * {line}" for line in verdict)]
    lines += ["In detail:", *details]
    write_atomically(path, "".join(f"{printable(line)}\n" for line in lines).encode())
