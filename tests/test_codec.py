import enum
import json
import math
import subprocess
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    Protocol,
    TypeAliasType,
    TypedDict,
    TypeVar,
)
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest
from asyncpg.pgproto import pgproto
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from potatoq_sa.model.codec import Bounds, Codec, decode_value, encode_value
from potatoq_sa.model.exceptions import EncodeError, MalformedPayload, UnknownArguments

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
WHEN = datetime(2027, 1, 4, 10, tzinfo=UTC)
ID = UUID(int=7)
NOTHING = None
T = TypeVar("T")


class Color(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Line:
    sku: str
    price: Decimal = Decimal(0)


@dataclass(frozen=True)
class GiftLine(Line):
    note: str = ""


@dataclass
class Tree:
    children: list[Tree]
    visits: int = field(default=0, init=False)


@dataclass
class Box[T]:
    items: list[T]


@dataclass
class Crate(Generic[T]):  # noqa: UP046
    """As it is spelled in older code."""

    items: list[T]
    inner: "Crate[T] | None" = None  # noqa: UP037


@dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.n *= 2


@attrs.define
class Parcel:
    _weight: float


class Point(NamedTuple):
    x: int
    color: Color


class Renamed(msgspec.Struct, rename="camel"):
    due_at: datetime


class Options(TypedDict, total=False):
    when: datetime


class Customer(pydantic.BaseModel, strict=True):
    name: str = pydantic.Field(alias="fullName")
    since: datetime = WHEN
    extra: Any = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Speaks(Protocol):
    def speak(self): ...


class Table(MappedAsDataclass, DeclarativeBase):
    pass


class Order(Table):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


def codec_for(annotation=Any, **options):
    def task(value): ...

    task.__annotations__ = {"value": annotation, "return": annotation}
    return Codec("shop.task", task, **options)


def trip(value, annotation=Any):
    codec = codec_for(annotation)
    (arrived,), _ = codec.decode_call(codec.encode_call((value,), {}))
    return arrived


def picture(value):
    """Differs wherever a type or a value does, at any depth."""
    if isinstance(value, pydantic.BaseModel):  # its datetimes come with pydantic's own tzinfo class
        return f"{type(value)}{[(type(item), str(item)) for _, item in value]}"
    if isinstance(value, set | frozenset):
        return f"{type(value)}{sorted(map(picture, value))}"
    if isinstance(value, list | tuple):
        return f"{type(value)}{list(map(picture, value))}"
    return picture(list(value.items())) + str(type(value)) if isinstance(value, Mapping) else repr(value)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


zones = st.none() | st.just(UTC) | st.timezones()
texts = st.text() | st.sampled_from(["$t", "v", "datetime", '"$t"', "null", "a\0\n"])
hashable = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**70), 2**70),
        st.floats(allow_nan=False),
        texts,
    ),
    *(st.binary(), st.uuids(), st.decimals(allow_nan=False), st.dates(), st.timedeltas()),
    *(st.datetimes(timezones=zones), st.times(timezones=zones)),
)
values = st.recursive(
    hashable | st.floats() | st.sets(hashable, max_size=3) | st.frozensets(hashable, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner),
        st.tuples(inner, inner),
        st.dictionaries(texts | hashable, inner),
        st.dictionaries(texts | hashable, inner).map(frozendict),
    ),
    max_leaves=8,
)
TYPED = [
    (Color, Color.RED),
    (Access, Access.READ | Access.WRITE),
    (Line, Line("a", Decimal("1.10"))),
    (Line | GiftLine | None, GiftLine("a")),
    (Tree, Tree([Tree([])])),
    (Box[Color], Box([Color.RED])),
    (Crate[Color], Crate([Color.RED], Crate([Color.RED]))),
    (Parcel, Parcel(1.5)),
    (Point, Point(1, Color.RED)),
    (Renamed, Renamed(WHEN)),
    (Options, {"when": WHEN}),
    (Customer, Customer(fullName="a", extra={"$t": "set", "v": []})),
    (list[Customer] | None, [Customer(fullName="a")]),
    (TypeAliasType("Colors", list[T], type_params=(T,))[Color], [Color.RED]),
    (Path, Path("a/b")),
    (tuple[int, Color], (1, Color.RED)),
    (tuple[Line, ...], (Line("a"),)),
    (frozenset[Line], frozenset({Line("a"), Line("b")})),
    (dict[Color, set[int]], {Color.RED: {1, 2}}),
    (Mapping[int, str], {1: "a"}),
    (Mapping[str, Color], frozendict(a=Color.RED)),
    (frozendict[str, Line], frozendict(a=Line("a"))),
    (set[frozendict[str, int]], {frozendict(a=1)}),
    (Sequence[Color], (Color.RED,)),
    (Iterable[int], {1}),
    (UUID | str, str(ID)),
    (str | UUID, ID),
    (float, 2**53 + 1),
    (int, True),
    (bytes, b"\xff"),
    (Literal["a", Color.RED], Color.RED),
    (Annotated[NewType("Sku", Color), "note"], Color.RED),
    ("list[Line]", [Line("a")]),
    ("NotImported", WHEN),
    (Speaks, 1),
    (42, "a"),
]


@seeded
@given(values)
def test_any_builtin_value_arrives_the_same_without_an_annotation(value):
    text = encode_value(value, "meta")
    assert not {"\n", "\0"} & set(text)
    assert picture(decode_value(text)) == picture(trip(value)) == picture(value)


@seeded
@given(values | st.sampled_from([value for _, value in TYPED]))
def test_under_any_annotation_a_value_arrives_the_same_or_is_refused_by_name(value):
    for annotation in [int, float, str, Decimal, datetime, list, dict, *(hint for hint, _ in TYPED)]:
        try:
            assert picture(trip(value, annotation)) == picture(value)
        except EncodeError as error:
            assert str(error).startswith("shop.task: argument 'value' ")


@seeded
@given(st.lists(hashable | st.floats() | st.just("long" * 2000), min_size=12))
def test_a_repeated_shape_of_call_is_written_like_the_first(arguments):
    codec = codec_for(str | int | float | UUID | Decimal | date | timedelta | time | bytes | None)
    payloads = codec.encode_calls((argument,) for argument in arguments)
    assert payloads == [codec_for().encode_call((argument,), {}) for argument in arguments]
    assert [codec.encode_call((), {"value": argument}) for argument in arguments] == [
        codec_for().encode_call((), {"value": argument}) for argument in arguments
    ]
    assert [repr(codec.decode_call(payload)[0][0]) for payload in payloads] == list(map(repr, arguments))


def test_a_repeated_shape_of_call_is_still_checked():
    codec = codec_for(bounds=Bounds(max_bytes=10_000))
    codec.encode_calls([(1,), ("a",), (1.0,)])
    for number in (2**64, -(2**63) - 1, 2 * 10**19 + 1, -(10**4299), 10**5000, math.inf):
        assert codec.decode_call(codec.encode_call((number,), {}))[0][0] == number
    for text in ("\ud800", "a" * 10_000):
        with pytest.raises(EncodeError, match="argument 'value'"):
            codec.encode_call((text,), {})


@pytest.mark.parametrize(("annotation", "value"), TYPED)
def test_annotations_rebuild_arguments_and_results(annotation, value):
    codec = codec_for(annotation)
    assert picture(trip(value, annotation)) == picture(value)
    assert picture(codec.decode_result(codec.encode_result(value))) == picture(value)


@pytest.mark.parametrize("value", [{"$t": "date", "v": "2027-01-04"}, [{"$t": "dict", "v": []}], {"$t": []}])
def test_a_dict_that_looks_like_a_tag_arrives_as_that_dict(value):
    assert trip(value) == value
    codec = Codec("shop.task", None)
    assert codec.decode_call(codec.encode_call((), {"$t": "set", "v": []})) == ((), {"$t": "set", "v": []})


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, {"a": ["\ud800"]}, "lone surrogate"),
        (Any, Color.RED, "would arrive as str. Annotate it as Color"),
        (Any, {"a": [Line("a")]}, r"at \['a'\]\[0\] is of type Line, but would arrive as dict"),
        (Any, {Color.RED: 1}, "would arrive as str"),
        (Any, {Color.RED}, "would arrive as str"),
        (Any, OrderedDict(), "Convert it to a plain dict"),
        (dict, defaultdict(list), "Convert it to a plain dict"),
        (dict[Line, int], {Line("a"): 1}, "Use a list instead"),
        (Any, object(), "Pass plain data"),
        (Any, [Order(id=1)], "holds a mapped Order instance"),
        (int, "7", "is of type str, but is annotated int"),
        (int, None, r"session.flush\(\)"),
        (list[int], [1, None], r"at \[1\] is None"),
        (list[int], (1,), "would arrive as list"),
        (datetime, "2027-01-04T10:00:00Z", "would arrive as datetime"),
        (Literal["a"], "b", "not a valid 'a'"),
        (Line, GiftLine("a"), "no field 'note'"),
        (Doubling, Doubling(1), "would not arrive equal"),
        (Login, Login(password="hunter2"), r"at \['password'\] would not arrive equal"),
        (Customer, Customer(fullName="a", extra=math.nan), r"at \['extra'\]"),
        (Customer, Customer(fullName="a", extra=WHEN), r"at \['extra'\]"),
        (Customer, Customer(fullName="a", extra=[Color.RED]), r"at \['extra'\]"),
        (Customer, {"fullName": ["hunter2"]}, "fullName: Input should be a valid string"),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(annotation, value, message):
    with pytest.raises(EncodeError, match=f"^shop.task: argument 'value' .*{message}") as refusal:
        trip(value, annotation)
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(EncodeError, match=f"^shop.task: the return value .*{message}"):
        codec_for(annotation).encode_result(value)


def test_a_mapped_instance_is_refused_with_the_fix():
    def send_receipt(order: Order): ...

    with pytest.raises(EncodeError) as refusal:
        Codec("shop.send_receipt", send_receipt).encode_call((Order(id=1),), {})
    assert str(refusal.value) == (
        "shop.send_receipt: argument 'order' is a mapped Order instance, which can't be queued. "
        "Pass order.id."
    )


def test_a_pydantic_model_keeps_computed_defaults_and_tells_an_unset_none_from_a_set_one():
    class Patch(pydantic.BaseModel):
        note: str | None = None
        weight: float = 0
        token: UUID = pydantic.Field(default_factory=uuid4)
        customers: list[Customer] = []

    patch = Patch(customers=[Customer(fullName="a", extra=None), Customer(fullName="b")])
    arrived = trip(patch, Patch)
    assert arrived == patch
    assert "note" not in arrived.model_fields_set
    assert ["extra" in customer.model_fields_set for customer in arrived.customers] == [True, False]


def test_a_pydantic_model_is_checked_at_every_depth():
    class Item(pydantic.BaseModel):
        name: str = "a"
        size: float = 1.0
        _cache: int = 0

    class Gift(Item):
        pass

    class Basket(pydantic.BaseModel, extra="allow"):
        items: list[Item]

    def basket(**changes):
        item = Item()
        for name, value in changes.items():
            setattr(item, name, value)
        return Basket(items=[Item(), item])

    for fine in (
        basket(),
        basket(size=math.inf),
        basket(name='null "$t" ' + "[" * 200),
        Basket(items=[], n=1),
    ):
        assert trip(fine, Basket) == fine
    for changed in (basket(name=Color.RED), basket(_cache=1), Basket(items=[Item(), Gift()])):
        with pytest.raises(EncodeError, match=r"at \['items'\]\[1\]"):
            trip(changed, Basket)
    for changed in (Basket(items=[], when=WHEN), Basket(items=[], deep=nested(100))):
        with pytest.raises(EncodeError, match="argument 'value'"):
            trip(changed, Basket)


def test_an_annotation_may_be_imported_lazily_or_only_for_type_checkers(tmp_path, monkeypatch):
    (tmp_path / "later_money.py").write_text(
        "import dataclasses\nlazy from decimal import Decimal\nlazy from http import HTTPStatus\n"
        "@dataclasses.dataclass\nclass Price:\n    amount: Decimal\n    status: HTTPStatus\n"
    )
    (tmp_path / "later_tasks.py").write_text(
        "lazy from later_money import Price\nlazy from no_such_module import Absent\n"
        "def task(price: Price, prices: 'list[Price]', absent: Absent, unknown: Undefined): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    codec = Codec("shop.task", import_module("later_tasks").task)
    price = import_module("later_money").Price(Decimal(1), HTTPStatus.OK)
    call = ((price, [price], 1, 2), {})
    assert picture(codec.decode_call(codec.encode_call(*call))) == picture(call)


def test_an_id_read_through_asyncpg_arrives_as_a_uuid():
    for annotation in (UUID, Any):
        assert picture(trip(pgproto.UUID(str(ID)), annotation)) == picture(ID)


def test_values_past_the_bounds_are_refused():
    loop, shared = [], [ID]
    loop += [loop, loop]
    for _ in range(60):
        shared = [shared, shared]
    small = codec_for(bounds=Bounds(max_bytes=10_000))
    assert trip(nested(100)) == nested(100)
    assert trip((nested(99),)) == (nested(99),)
    assert trip({"rows": ["é" * 1000] * 1000}) == {"rows": ["é" * 1000] * 1000}
    for value in (nested(101), (nested(100),), nested(100_000)):
        with pytest.raises(EncodeError, match=r"'value' .* max_payload_depth is 100"):
            trip(value)
    for value in (loop, shared, "é" * 5000, b"a" * 9000):
        with pytest.raises(EncodeError, match=r"'value' .*max_payload_"):
            small.encode_call((value,), {})
    with pytest.raises(EncodeError, match="argument 'b' makes the payload larger than 100 bytes"):
        Codec("shop.task", None, bounds=Bounds(100)).encode_call((), {"a": "a" * 40, "b": "b" * 60})


def ship(
    self, order_id: int, /, when: datetime = NOTHING, *lines: Line, rush: bool = False, **colors: Color
): ...


def test_every_kind_of_parameter_gets_its_own_annotation():
    codec = Codec("shop.ship", ship, skip=1)
    assert codec.parameters == ("order_id", "when", "lines", "rush", "colors")
    call = ((7, None, Line("a")), {"rush": True, "order_id": Color.RED, "self": Color.RED})
    assert picture(codec.decode_call(codec.encode_call(*call))) == picture(call)
    assert codec.encode_call([7], None) == '{"args":[7]}'
    assert Codec("shop.ship", None).encode_calls([(), [], ()]) == ["{}"] * 3


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing a required argument: 'value'"),
        ((1, 2), {}, "too many positional"),
        ((1,), {"value": 1}, "multiple values"),
        ((1,), {"other": 1}, "unexpected keyword argument 'other'"),
        ((1,), {1: 1}, "keywords must be strings"),
        ("a", {}, r"\(value,\)"),
        ((1,), [1], "kwargs must be a dict"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(args, kwargs, message):
    with pytest.raises(EncodeError, match=message):
        codec_for().encode_call(args, kwargs)


@pytest.mark.parametrize("item", [7, "a", None, {"value": 1}])
def test_each_of_many_calls_must_be_a_tuple(item):
    with pytest.raises(EncodeError, match=r"must be a tuple or a list.*index 1"):
        codec_for().encode_calls([(1,), item])


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (datetime | None, '"2027-01-04T10:00:00Z"', WHEN),
        (
            tuple[date, time, timedelta],
            '["2027-01-04", "10:00:00", "PT1M"]',
            (WHEN.date(), time(10), timedelta(0, 60)),
        ),
        (set[UUID], f'["{ID}"]', {ID}),
        (bytes, '"/w=="', b"\xff"),
        (Line, '{"sku": "a", "price": 1.1}', Line("a", Decimal("1.1"))),
        (dict[int, Color], '{"1": "red"}', {1: Color.RED}),
        (Point, '[1, "red"]', Point(1, Color.RED)),
        (Customer, '{"fullName": "a", "since": "2027-01-04T10:00:00Z"}', Customer(fullName="a", since=WHEN)),
        (Any, '{"$t": "theirs", "v": 1}', {"$t": "theirs", "v": 1}),
    ],
)
def test_plain_json_from_another_language_gets_its_types_and_the_same_key(annotation, text, value):
    codec, payload = codec_for(annotation), f'{{"kwargs": {{"value": {text}}}}}'
    assert picture(codec.decode_call(payload)[1]["value"]) == picture(value)
    ours = codec.encode_call((value,), {})
    assert codec.key_values(payload, None, ["value"]) == codec.key_values(ours, None, ["value"])


def test_a_call_sent_by_name_decodes_under_the_tasks_annotations():
    payload = Codec("shop.ship", None).encode_call(
        (7, WHEN, {"sku": "a", "price": Decimal(2)}), {"box": "red"}
    )
    call = Codec("shop.ship", ship, skip=1).decode_call(payload)
    assert picture(call) == picture(((7, WHEN, Line("a", Decimal(2))), {"box": Color.RED}))


@pytest.mark.parametrize(
    "payload",
    [
        *(
            "",
            "{",
            "[1]",
            "null",
            '{"value": 1}',
            '{"args": {}}',
            '{"kwargs": []}',
            '{"args": [NaN]}',
            "\ud800",
        ),
        '{"args": [{"$t": "date", "v": "soon"}]}',
        pytest.param('{"args": ' + "[" * 100_000 + "]" * 100_000 + "}", id="deep"),
    ],
)
def test_what_is_not_a_call_is_malformed(payload):
    with pytest.raises(MalformedPayload):
        codec_for().decode_call(payload)


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"args": [1, 2]},
        {"args": ["1"]},
        {"args": [1], "kwargs": {"new": 1}},
        {"args": [{"sku": "a", "new": 1}]},
        {"args": [{"sku": "a", "price": 0.12345678901234568}]},
    ],
)
def test_a_call_for_another_version_is_unknown(call):
    codec = codec_for(int | Line)
    codec.decode_call('{"args": [1]}')
    with pytest.raises(UnknownArguments, match=r"^shop\.task: "):
        codec.decode_call(json.dumps(call))


def test_a_step_gets_a_groups_results_first():
    def total(lines: list[Line], when: datetime): ...

    codec = Codec("shop.total", total)
    lines = [Line("a", Decimal("1.10")), Line("b")]
    results = f"[{','.join(map(codec_for(Line).encode_result, lines))}]"
    assert codec.decode_call(codec.encode_partial((WHEN,), {}), results) == ((lines, WHEN), {})
    assert decode_value(results)[0] == {"sku": "a", "price": Decimal("1.10")}
    with pytest.raises(EncodeError, match="with the previous result first"):
        codec.encode_partial((lines, WHEN), {})


def test_a_result_that_no_longer_fits_is_still_readable():
    assert codec_for(int).decode_result('"done"') == "done"


def test_equal_arguments_share_a_key_and_others_do_not():
    def task(value=7, marker=object()): ...  # noqa: B008

    codec = Codec("shop.task", task)

    def key(*args, **kwargs):
        return tuple(codec.key_values(codec.encode_call(args, kwargs), None, ["value", "marker"]))

    assert key() == key(7) == key(value=7.0) == key(Decimal("7.00")) == ("7", '"object"')
    assert codec.key_values("{}", "8", ["value"]) == ["8"]
    assert key({"a": 1, "b": {0, 8}}) == key({"b": {8, 0}, "a": 1})
    assert key(WHEN) == key(WHEN.astimezone(timezone(timedelta(hours=2)))) == key("2027-01-04T10:00:00Z")
    assert key(ID) == key(str(ID))
    logins = [json.dumps({"args": [{"password": password}]}) for password in "ab"]
    assert len({codec_for(Login).key_values(login, None, ["value"])[0] for login in logins}) == 2
    different = [
        1,
        10,
        "1",
        [1],
        None,
        "null",
        10**40,
        10**40 + 1,
        ["a", "b"],
        ['a","b'],
        Decimal("1e999999"),
    ]
    assert len(set(map(key, different))) == len(different)


def test_the_codec_imports_no_optional_library():
    script = (
        "import sys, dataclasses, potatoq_sa; before = set(sys.modules)\n"
        "from potatoq_sa.model.codec import Codec\n"
        "Row = dataclasses.make_dataclass('Row', ['a'])\n"
        "def task(row: Row): ...\n"
        "Codec('task', task).encode_call((Row(1),), {})\n"
        "assert not {'sqlalchemy'} & (set(sys.modules) - before) and 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
