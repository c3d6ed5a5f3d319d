"""What is redacted and what is not. The secrets are made up."""

import json
import random
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.processors.intake.redact import redact
from keepworth.schemas.api.status import Caller

TURN = {"type": "turn", "bank": "a"}


def mask(secret):
    return "[redacted]" if len(secret) > 9 else "x" * len(secret)


def admit(event):
    arrival = Arrival(Caller(), datetime(2026, 6, 1, tzinfo=UTC))
    return Intake().admit(json.dumps(event).encode(), arrival, "minted", "line 1")


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("my key is ", "sk-" + "proj-A1b2C3d4" * 3, " ok"),
        ("密钥是", "sk-" + "ant-api03-Zz9" * 3, "。"),
        ("", "ghp_" + "aB3" * 12, ""),
        ("id ", "AKIA" + "J7Q2" * 4, "."),
        ("Authorization: Bearer ", "abc123.def456-ghi789", ""),
        ("", "eyJ" + "hbGciOiJI." * 2 + "c2lnbmF0dXJl", ""),
        ("my password is ", "tr0ub4dor&3", ", thanks"),
        ('{"api_key": "', "9f8e7d6c5b4a", '"}'),
        ("postgres://app:", "correcthorse", "@db/x"),
        ("postgres://app:", "correct@horse", "@db/x"),
        ("card ", "4111 1111 1111 1111", " exp 12/29"),
        ("card ", "5500-0000-0000-0004", "."),
        ("amex ", "3782 822463 10005", ""),
        ("卡号", "4012888888881881", "。"),
        ("", "-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----", "\nbye"),
    ],
)
def test_secrets_never_reach_the_journal(before, secret, after):
    assert admit(TURN | {"text": before + secret + after}).text == f"{before}[redacted]{after}"
    assert secret not in admit(TURN | {"text": [before + secret + after]}).raw


@pytest.mark.parametrize("secret", ["Gx7!kkq29z", "Sommer2024", "hunter22", "48291736"])
@pytest.mark.parametrize(
    "phrase",
    [
        "My password for the office wifi is {}, thanks.",
        "I changed my password to {} yesterday.",
        "the password's {}",
        "The wifi password? It's {}",
        "Password:\n{}",
        "密码改成了{}",
        "My new password is now {}.",
        "user bob, pw: {}",
        "Log in with bob and password {} please.",
        "**Password:** {}",
        "DB_PASSWORD={}",
        "Mein Passwort ist {}",
        "Das WLAN-Kennwort lautet {}.",
        "Mon mot de passe est {}.",
        "mon mot de passe : {}",
        "La contraseña del wifi es {}.",
        "Minha senha é {}.",
        "La mia password è {}.",
        "Mijn wachtwoord is {}.",
        "Moje hasło to {}.",
        "Şifrem {}",
        "Мой пароль — {}",
        "我的密码是{}，请记住。",
        "パスワードは{}です。",
        "비밀번호는 {}입니다.",
    ],
)
def test_a_password_is_found_however_it_is_introduced(phrase, secret):
    assert redact(phrase.format(secret)) == phrase.format(mask(secret))


@pytest.mark.parametrize(
    ("phrase", "secret"),
    [
        ("The password I use everywhere is {}, sadly.", "Gx7!kkq29z"),
        ("Ich habe mein Passwort gestern auf {} geändert.", "Gx7!kkq29z"),
        ("{} is my password.", "Sommer2024"),
        ('My passphrase is "{}".', "correct horse battery staple"),
        ('{{"password": "{}"}}', "swordfishes"),
        ("My PIN is {}.", "4821"),
        ("Meine PIN lautet {}.", "4821"),
        ("cvv: {}", "737"),
        ("The API key for staging is {}.", "a8Fk29xLq0Zr"),
        ("client_secret={}", "Zq8vN2mKp4"),
        ("My old Visa is {}.", "4222222222222"),
        ("{}\nand nginx rejects it.", "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0B" * 2),
    ],
)
def test_other_secrets_go_and_the_words_around_them_stay(phrase, secret):
    assert redact(phrase.format(secret)) == phrase.format(mask(secret))


def test_numbers_that_pass_the_check_digit_by_chance_stay():
    rng = random.Random(0)
    for _ in range(300):
        digits = str(rng.randrange(10**14, 10**15))
        for text in (f"loss {rng.random()}", f"EAN 4{digits[:12]}", f"Order number 4{digits}"):
            assert redact(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111 1111 1111 1112 and parcel 9400111899223197428490.",
        "Call +49 151 2345 6789 about ZX-4410b at 1772355600123.",
        "My password is expired, and the secret is patience.",
        "Use sk-learn-compatible-estimators for the task-force-1234567890123456789.",
        "Pay with credit_card_4421486.",
        "The secret is 24-hour proofing, and the secret is 100% butter.",
        "Set max_token=100000 and eos_token=50256, with pad_token: <|endoftext|>.",
        "token = tokenizer.encode(x)[0]",
        "password = request.form['password2']",
        "password = db.Column(db.String(120), nullable=False)",
        "password: process.env.DB_PASSWORD, api_key=${API_KEY}, token: your-access-token-goes-here",
        "token:100个不够用。我对花生过敏，请记住。",
        "It starts with -----BEGIN RSA PRIVATE KEY----- and ends with -----END RSA PRIVATE KEY-----.",
        "The password must be 8-20 characters, and the password is SHA256 hashed.",
        "My password was reset on 2026-03-01; the password reset ticket is INC0012345.",
        "I forgot the password for bob99@example.com on my iPhone15Pro!",
        "The password reset link is https://example.com/r?u=81a7x2k9",
        "Mein Passwort ist abgelaufen. Meine Bestellung ist A7X9K2B4.",
        "The primary key is customer2024id, and my boarding pass is 14C.",
        "My PIN code is 560001, and I dropped a pin 200 metres away.",
        "GPIO pin: 255, so set pin = 1023. The password was 2FA-protected.",
        "Windows11 is my password manager's platform, and the secret is Vitamin-B12-supplements.",
        "password:\n  minLength2: 12",
        "The token is ERC-20, and the bearer 2024 bonds are due.",
        '{"password": "Password is required"}',
        "postgres://user:password@localhost/db",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


PIECES = ["password: ", "token=", "sk-", "A1b2C3d4E5", "4111111111111111", " ", "://u:", "p@", "12345"]
PIECES += ["Passwort", " is ", '"', "two words", "Gx7!kk9z", "card", "order ", "PIN", ".", "İ"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_redaction_never_lengthens_and_survives_an_export(text):
    assert len(redact(text)) <= len(text)
    assert redact(redact(text)) == redact(text)


def test_a_metadata_key_labels_its_value():
    kept = {"agent": "billing-v2", "order": "Gx7kkq29z1", "tags": ["gpt-4o-2024"], "primary_key": 7}
    sent = kept | {"password": "Gx7!kkq29z", "api_key": ["9f8e7d6c5b4a"]}
    assert admit(TURN | {"text": "Hi", "metadata": sent}).metadata == kept | {
        "password": "[redacted]",
        "api_key": ["[redacted]"],
    }
