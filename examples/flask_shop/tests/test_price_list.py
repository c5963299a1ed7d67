import pytest

from shop.price_list import BadPriceList, Row, read


@pytest.mark.parametrize(
    "text",
    [
        "sku,name,price\n007,Désirée,1240.5\n",
        '\ufeffSKU, Name ,Price\r\n007, Désirée ,"$1,240.50"\r\n,,\r\n',
        "sep=;\rPrices for May\r\rprice;name;sku;\r1.240,50;Désirée;007;",
        "sku\tname\tprice\tstock\n\n007\tDésirée\t1\u202f240,50 $\t3\nsku\tname\tprice\tstock\n",
    ],
)
def test_every_way_of_saving_gives_the_same_product(text):
    assert read(text.encode()) == [Row("007", "Désirée", 124050, None)]


def test_a_no_break_space_is_a_space():
    assert read("sku,name,price\na,King\xa0Edward,1".encode())[0].name == "King Edward"


@pytest.mark.parametrize(
    ("price", "cents"), [("8", 800), ("8.5", 850), ("8,05", 805), (".99", 99), ("1,000,000", 10**8)]
)
def test_prices_are_exact(price, cents):
    assert read(f"sku;name;price\na;A;{price}".encode())[0].cents == cents


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (b"a,A,1.234", "Line 2: the price '1.234' can be read two ways"),
        (b"a,A,-1", "Line 2: '-1' is no price"),
        (b"a,A,1.234.50", "is no price"),
        (b"a,A", "Line 2: '' is no price"),
        (b"a,A,1\nTotal,,1", "Line 3: Total needs a name"),
        (b"a,A,7.25E+00", "is no price"),
        (b"a,A,8,50", "Line 2: it has more cells"),
        (b"a,A,1\na,A,2", "Line 3: the SKU a is already"),
        (b'a,"A,1\nb,B,2', "Check the quotes"),
        (b"a,D\xe9sir\xe9e,1", "CSV UTF-8"),
        (b"", "no products"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_reason(lines, problem):
    with pytest.raises(BadPriceList, match=problem):
        read(b"sku,name,price\n" + lines)
