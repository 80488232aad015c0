"""A model-labelled set of texts, each with the one value that should be masked in it, or None.

All values are made up, or are the test numbers that card networks and banks publish. Run it for the manual's table:
`python -m tests.privacy.labelled`.
"""

import random
from collections import Counter

from spanreplay.redaction.detector import detect

# What is to be masked stands between « and ».
TRUE = {
    "email": [
        "Write to «dana.k@acme.test».",
        '{"email": "«Dana.K+shop@Mail.Acme.test»"}',
        "Ana <«ana@uni-koeln.example»>, thanks",
        "mailto:«o'brien@firm.example»?subject=Hi",
        "{'to': '«j_doe@corp.example»'}",
        "/users?email=«dana%40acme.test»&page=2",
        "请发邮件到«li.wei@acme.test»谢谢",
        "«zoë@müller.example» wrote:",
        "[«a@b.example»]",
        "cc=«12345@numbers.example»;",
        "«иван@почта.испытание»",
        "dana «at acme dot test»",
    ],
    "card": [
        "paid with «4111 1111 1111 1111».",
        '{"pan": «4012888888881881»}',
        "«5555-5555-5555-4444», exp 12/28",
        "Amex «3782 822463 10005»",
        "«378282246310005»",
        "Discover: «6011111111111117»",
        "JCB «3530111333300000»",
        "Diners «30569309025904»",
        "«2223003122003222»",
        "card «4242 4242 4242 4242» 123 12/28",
        "カード番号は«4000056655665556»です",
        "No.«4222222222222»",
        "«4111.1111.1111.1111»",
        "mistyped «4111 1111 1111 1112»",
    ],
    "phone": [
        "Call «+1 415 555 0132».",
        "«+14155550132»",
        "«(415) 555-0132»",
        "on «415-555-0132» after 5",
        "«415.555.0132»",
        "«1-800-555-0199»",
        "«+44 20 7946 0958»",
        "«+44 (0)20 7946 0958»",
        "«020 7946 0958»",
        "«07700 900123»",
        "Tel. «+49 30 23125 042»",
        "«+33 1 99 00 12 34» 3 times",
        "«01 99 00 12 34»",
        "«+61-2-5550-1234»",
        "my number is «4155550132»",
        "«555-0132»",
    ],
    "iban": [
        "IBAN «DE89 3704 0044 0532 0130 00».",
        '{"iban":"«GB82WEST12345698765432»"}',
        "«FR14 2004 1010 0505 0001 3M02 606»",
        "«NL91ABNA0417164300»",
        "«BE68 5390 0754 7034» 100 EUR",
        "«CH93 0076 2011 6238 5295 7»",
        "«ES91 2100 0418 4502 0005 1332» ASAP",
        "«de89 3704 0044 0532 0130 00»",
    ],
    "secret": [
        "OPENAI_API_KEY=«sk-proj-" + "a1B2c3D4" * 4 + "»",
        "«AKIA" + "EXAMPLE0" * 2 + "»",
        "«ghp_" + "x7Y8z9W0" * 4 + "»",
        "«sk_live_" + "4eC39HqL" * 2 + "»",
        "«xoxb-" + "123456-abcdef" + "»",
        "Authorization: Bearer «4f9a8b7c6d5e4f3a2b1c»",
        "«eyJhbGciOiJub25l.eyJzdWIiOiIxMjMifQ.c2ln»",
        "postgresql://shop:«tiger99»@db/orders",
        '{"password": "«correct horse battery»"}',
        "aws_secret_access_key = «wJalrXUtnFEMI/K7MDENG»",
        "key:\n«-----BEGIN RSA PRIVATE KEY-----\nMIIBOgIBAAJB\n-----END RSA PRIVATE KEY-----»\ndone",
        "my password is «hunter2hunter2»",
        "the key is «9f8e7d6c5b4a39281706f5e4»",
    ],
    "name or address": ["I am «Dana Kowalski».", "Ship it to «12 Elm Street, Leeds»."],
}

FALSE = {
    "email": [
        *("logo@2x.png", "react@18.2.0", "@dana said hi", "5 apples @ 0.99 each", "root@localhost", "@types/node"),
        *("git@code.example:team/app.git", "python@3.11", "a @ b.c", "@app.route('/')"),
    ],
    "card": [
        *("ORD-4111111111111111", "order 4111111111111112", "1766620800000", "1766620800123456", "20261225170617"),
        *("1766620800123456789", "0.4111111111111111", "4111111111111111.5", "ISBN 9780306406157", "EAN 4006381333931"),
        *("550e8400-e29b-41d4-a716-446655440000", "2021 2022 2023 2024", "113-4567890-1234567", "IMEI 490154203237518"),
        "tracking 9400111899223197428490",
    ],
    "phone": [
        *("2026-12-25", "25.12.2026", "01 02 2026", "2026-12-25T17:06:17+01:00", "+15%", "+1,250.00", "127.0.0.1"),
        *("v1.415.555", "ORD-415-555-0132", "1 000 000 000", "x = y +1234567", "+48.8566 +2.3522", "123-45-6789"),
        *("2026-01-05 0930 1200", "part 415-555-0132", "SKU 0123 456 789"),
    ],
    "iban": [
        "DE89 3704 0044 0532 0130 01",
        "US0378331005",
        "AB12CDEF3456789012",
        "VAT DE123456789",
        "RF18539007547034",
    ],
    "secret": [
        *('"max_tokens": 1000000', '"token": null', '"password": {"type": "string"}', "task-1234567890abcdefgh"),
        *("Bearer of bad news", "Reset your password: click here", "https://shop.example:8443/a", "the secret: love"),
        *("password = os.environ['PASSWORD']", '"next_page_token": "CgwI3ZqL"'),
    ],
}


def found_in(text):
    return [text[start:end] for _, start, end in detect(text)]


def missed(kind):
    unmarked = (
        (text.replace("«", "").replace("»", ""), text.partition("«")[2].partition("»")[0]) for text in TRUE[kind]
    )
    return [value for text, value in unmarked if value not in found_in(text)]


def mistaken(kind):
    return [text for text in FALSE.get(kind, ()) if found_in(text)]


def random_numbers_taken_for_cards(count):
    rng = random.Random(0)
    shapes = {
        "16 random digits": lambda: str(rng.randrange(10**15, 10**16)),
        "13 random digits": lambda: str(rng.randrange(10**12, 10**13)),
        "Unix times in ms, µs or ns": lambda: str(rng.randrange(15 * 10**17, 19 * 10**17))[: rng.choice((13, 16, 19))],
    }
    return Counter({name: sum(bool(found_in(make())) for _ in range(count)) for name, make in shapes.items()})


if __name__ == "__main__":
    for name, texts in TRUE.items():
        print(f"{name}: found {len(texts) - len(missed(name))} of {len(texts)}, missing {missed(name)}")
        print(f"  mistook {len(mistaken(name))} of {len(FALSE.get(name, ()))}: {mistaken(name)}")
    print("Taken for cards, of 10,000 each:", dict(random_numbers_taken_for_cards(10_000)))
