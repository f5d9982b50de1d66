"""GKE's Warden webhook denies a TPU pod or template that names more than one topology or accelerator."""

from webhook.core import names
from webhook.core.workloads.ask import Values
from webhook.core.workloads.wish import Choices

ONE_VALUE_KEYS = (names.TOPOLOGY, names.TPU_ACCELERATOR)


def has_choice(choices: Choices) -> bool:
    """Whether Warden takes away a choice."""
    return any(len(choices.lists.get(key, ())) > 1 for key in ONE_VALUE_KEYS)


def first_choice(choices: Choices, settled: dict[str, str]) -> dict[str, Values]:
    """One topology, and an accelerator that has it."""
    first: dict[str, Values] = {
        key: (settled.get(key) or choices.lists[key][0],) for key in ONE_VALUE_KEYS if key in choices.lists
    }
    having = choices.pairs.get(first[names.TOPOLOGY][0] or "") if names.TOPOLOGY in first else None
    if having and names.TPU_ACCELERATOR not in settled:
        listed = choices.lists.get(names.TPU_ACCELERATOR, ())
        first[names.TPU_ACCELERATOR] = (next((each for each in listed if each in having), having[0]),)
    return first
