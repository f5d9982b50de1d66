import json
import random

import pytest
import yaml

from webhook.cli import yaml_text
from webhook.cli.documents import UnusableInput, documents_in

# What sigs.k8s.io/yaml makes of each.
MEANINGS = {
    "Yes": True,
    "OFF": False,
    "n": False,
    "yEs": "yEs",
    "NULL": None,
    "": None,
    "<<": "<<",
    "0644": 420,
    "0o17": 15,
    "0X1f": 31,
    "-0b11": -3,
    "1_000": 1000,
    "089": 89.0,
    "0x_": "0x_",
    "_1": "_1",
    "1e3": 1000.0,
    "1e100": 1e100,
    "1e999": "1e999",
    "1_0.5": 10.5,
    ".5": 0.5,
    ".5_": ".5_",
    "1.2.3": "1.2.3",
    str(2**64 - 1): 2**64 - 1,
    str(2**64): 2.0**64,
    hex(2**64): hex(2**64),
    "9" * 5000: "9" * 5000,
    "12:30": "12:30",
    "2027-01-02T03:04:05Z": "2027-01-02T03:04:05Z",
    "2x4": "2x4",
    "'1'": "1",
    "!!str 1": "1",
    "!!int '1'": 1,
    "!!float 1": 1.0,
    "!!bool on": True,
    "!!null ~": None,
    "!own 1": "1",
    "! 1": "1",
    "&a 0755": 493,
    "&a": None,
}
TEXTS = [*MEANINGS, "y", "null", "~", "=", "a: b", "a #b", "- a", " a", "a ", "é☃😀", "\t", "\x85", "---", "a,b", "a:b"]
TEXTS += ["one\ntwo\n", "one\n\n", "\n", " one\ntwo", "one \ntwo", "one\r\ntwo"]


def load(text):
    [document] = documents_in("file", text)
    return document


def rewritten(text, change=lambda value: value):
    document = load(text)
    return yaml_text.dump(change(document.value), document.value, document.spelling)


def same(one, other):
    """Unlike ==, this tells 1 from 1.0 and from True."""
    return json.dumps(one) == json.dumps(other)


@pytest.mark.parametrize("spelt", MEANINGS, ids=lambda spelt: spelt[:24])
def test_a_scalar_means_what_it_does_to_kubectl_before_and_after_it_is_written(spelt):
    for text in (f"k: {spelt}\n", f"{{k: {spelt} }}\n"):
        assert same(load(text).value, {"k": MEANINGS[spelt]})
        assert same(load(rewritten(text)).value, {"k": MEANINGS[spelt]})


def test_new_text_is_quoted_only_where_a_reader_could_take_it_for_something_else():
    written = yaml_text.dump(["2x4", "a.b/c", "y", "yes", "0755", "0x4", "1e3", "null", "12:30", "one\n  two\n"])
    assert (
        written
        == "- 2x4\n- a.b/c\n- 'y'\n- 'yes'\n- '0755'\n- '0x4'\n- '1e3'\n- 'null'\n- '12:30'\n- |\n  one\n    two\n"
    )


def test_new_values_are_written_in_full_wherever_they_recur():
    shared = {"a": (1, None)}
    assert yaml_text.dump([shared, shared, {}]) == "- a:\n  - 1\n  - null\n" * 2 + "- {}\n"


def test_a_change_leaves_the_spelling_of_its_neighbours():
    text = 'on: 0755\n"b": [1.10, \'x\']\nc:\n- "kept"\n- old\nd: &d {e: yes}\nf: *d\n'
    assert rewritten(text, lambda value: value | {"c": ["kept", "new"]}) == text.replace("old", "new")


def test_an_anchor_moves_to_its_next_use_when_its_place_is_changed():
    text = "a: &x {k: 0755}\nb: *x\nc: *x\n"
    assert rewritten(text, lambda value: value | {"a": {"k": 1}}) == "a:\n  k: 1\nb: &x {k: 0755}\nc: *x\n"


def test_an_alias_means_the_last_anchor_of_its_name():
    text = "a: &x 1\nb: *x\nc: &x 2\nd: *x\n"
    reordered = rewritten(text, lambda value: {key: value[key] for key in "acbd"})
    assert load(reordered).value == load(text).value == {"a": 1, "b": 1, "c": 2, "d": 2}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{a: 1, a: 2}", {"a": 2}),
        ("{a: 1, <<: {a: 2, b: 2}, b: 3}", {"a": 2, "b": 3}),
        ("{<<: [{a: 1}, {a: 2}]}", {"a": 1}),
        ("{<<: {a: 1}, a: 2, <<: {a: 3}}", {"a": 3}),
        ("{'<<': {a: 1}}", {"<<": {"a": 1}}),
    ],
)
def test_merged_and_repeated_keys_keep_their_meaning_through_a_change(text, expected):
    assert load(rewritten(text)).value == load(text).value == expected
    assert load(rewritten(text, lambda value: value | {"z": 0})).value == expected | {"z": 0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb: *c", "line 2, column 4: found undefined alias; quote a value that starts with *"),
        ("a: &c 1\n---\nb: *c", "line 3, column 4: found undefined alias; quote a value that starts with *"),
        ("a: 1\n<<: 2", "line 2, column 5: '<<' must merge a map, or a list of maps"),
        ("a: 1\nb: !!int one", "line 2, column 4: this is not a number; quote it"),
        ("a: 1\nb: !!bool 2", "line 2, column 4: this is not true or false; quote it"),
        ("a: &a {b: {<<: *a}}", "an alias refers to the value that holds it"),
        ("- " * 101 + "a", "it is nested over 100 levels deep"),
        (f"a: &a {'[' * 50}{']' * 50}\nb: {'[' * 50}*a{']' * 50}", "it is nested over 100 levels deep"),
        (f"---\na: &a {'x' * (1 << 20)}\nb: [{'*a, ' * 9}]\n" * 2, "its aliases expand to over 16 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_place_and_the_cause(text, expected):
    with pytest.raises(UnusableInput) as caught:
        list(documents_in("file", text))
    assert caught.value.message == f"file: {expected}"


def test_the_deepest_nesting_allowed_is_written_back():
    assert rewritten("- " * 100 + "a\n") == "- " * 100 + "a\n"


def tree(chance, depth, made):
    """It repeats some of the collections in `made`, for which PyYAML writes aliases."""
    kind = chance.choice(["scalar", "list", "map", "again"] if depth else ["scalar"])
    if kind == "scalar":
        return chance.choice([chance.choice(TEXTS), chance.choice([None, True, False, 0, 1, 1.0, -2.5, 1e20])])
    if kind == "again" and made:
        return chance.choice(made)
    items = [tree(chance, depth - 1, made) for _ in range(chance.randrange(4))]
    made.append(items if kind == "list" else {chance.choice(TEXTS): item for item in items})
    return made[-1]


def changed(chance, value):
    """As a patch does it: what is left alone is shared."""
    if chance.random() < 0.4:
        return chance.choice([value, value, tree(chance, 2, [])])
    if isinstance(value, dict):
        kept = {key: changed(chance, item) for key, item in value.items() if chance.random() < 0.8}
        return kept | {chance.choice(TEXTS): tree(chance, 1, [])}
    if isinstance(value, list):
        return [changed(chance, item) for item in value if chance.random() < 0.8] + [tree(chance, 1, [])]
    return value


@pytest.mark.parametrize("seed", range(4))
def test_any_document_is_read_and_after_any_change_is_read_back(seed):
    chance = random.Random(seed)
    for _ in range(100):
        made = []
        value = {key: tree(chance, 3, made) for key in "abcd"}
        # With a style, PyYAML quotes all text and tags all else, so its own rules for bare words play no part.
        style = {"default_style": chance.choice("'\"|"), "default_flow_style": chance.choice([True, False])}
        text = yaml.dump(value, Dumper=yaml.SafeDumper, sort_keys=False, **style)
        for document in (load(text), load(yaml_text.dump(value))):
            assert same(document.value, value)
            after = changed(chance, document.value)
            [(read_back, _)] = yaml_text.load_all(written := yaml_text.dump(after, document.value, document.spelling))
            assert same(read_back, after)
            assert len(list(yaml.compose_all(written, yaml.SafeLoader))) == 1
