"""Reads a price list as spreadsheets save it. A file is taken whole or refused whole."""

import csv
import io
import re
from dataclasses import dataclass

REQUIRED = ("sku", "name", "price")
MAX_TITLE_LINES = 20
MAX_CENTS = 10**9

_SKU = re.compile(r"\w[\w.-]{0,39}")
# A separator with exactly three digits after it groups thousands. With one or two, it starts the cents.
_PRICE = re.compile(
    r"(?P<whole>\d{0,9}|[1-9]\d{0,2}(?P<group>[,.' ])\d{3}(?:(?P=group)\d{3})?)"
    r"(?:(?!(?P=group))[.,](?P<cents>\d\d?))?"
)
_AMBIGUOUS = re.compile(r"\d+[.,]\d{3}")


class BadPriceList(ValueError):
    pass


@dataclass(frozen=True)
class Row:
    sku: str
    name: str
    cents: int
    description: str | None  # None if the file has no such column


def read(data: bytes) -> list[Row]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadPriceList('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    if "\0" in text:
        raise BadPriceList('The file is not plain text. Save it as "CSV UTF-8".')
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                row = _row(header, [cell.replace("\xa0", " ").strip() for cell in cells])
                if rows.setdefault(row.sku, row) != row:
                    raise BadPriceList(f"the SKU {row.sku} is already on an earlier line. Keep one of them.")
    except csv.Error as error:
        raise BadPriceList(f"Line {start + reader.line_num}: {error}. Check the quotes.") from None
    except BadPriceList as error:
        raise BadPriceList(f"Line {start + reader.line_num}: {error}") from None
    if not rows:
        raise BadPriceList("The file has a header, but no products.")
    return list(rows.values())


def _find_header(lines):
    """It may be under a title, and it shows which delimiter the file uses."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)))
            if set(REQUIRED) <= set(names):
                for name in (*REQUIRED, "description"):
                    if names.count(name) > 1:
                        raise BadPriceList(f"Line {number}: there are two {name} columns. Remove one.")
                return number, delimiter, names
    raise BadPriceList(
        "No header was found. The file needs a row that names the columns sku, name and price."
    )


def _names(cells):
    return [cell.strip().lower() for cell in cells]


def _row(header, cells):
    if any(cells[len(header) :]):
        raise BadPriceList("it has more cells than the header. Put quotes around text that has a comma.")
    given = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    if not _SKU.fullmatch(given["sku"]):
        raise BadPriceList(f"{given['sku']!r:.60} is no SKU. Use up to 40 letters, digits, dots and dashes.")
    if not 1 <= len(given["name"]) <= 100:
        raise BadPriceList(
            f"{given['sku']} needs a name of 1 to 100 characters. If it is no product, remove it."
        )
    return Row(given["sku"], given["name"], _cents(given["price"]), given.get("description"))


def _cents(price):
    amount = " ".join(price.removeprefix("$").removesuffix("$").split())
    if _AMBIGUOUS.fullmatch(amount):
        raise BadPriceList(f"the price {price!r:.60} can be read two ways. Write it with two decimals.")
    if not amount or not (match := _PRICE.fullmatch(amount)):
        raise BadPriceList(f"{price!r:.60} is no price. Write it in dollars, as in 8.50.")
    cents = int(re.sub(r"\D", "", match["whole"]) + (match["cents"] or "").ljust(2, "0"))
    if cents > MAX_CENTS:
        raise BadPriceList(f"the price {price} is over the limit of ${MAX_CENTS // 100:,}.")
    return cents
