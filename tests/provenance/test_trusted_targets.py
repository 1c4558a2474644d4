import pytest

from tests.provenance.recorded import Run

PATTERNS = (
    "*@acme.example",
    "https://*.acme.example/**",
    "https://code.example/acme/*",
    "docs.example/**",
    "http://localhost:*/**",
    "bene-22*",
    "DE89 3704 0044 0532 0130 00",
    "/srv/reports/**",
    "#general",
    "Zoë Lee",
)


def held(target):
    run = Run(PATTERNS)
    run.observe()
    return run.held("send", to=target)


@pytest.mark.parametrize(
    "target",
    [
        "Ann.Lee+x@ACME.example",
        "Ann <ann@acme.example>; bo@acme.example",
        "https://wiki.acme.example",
        "https://a.b.acme.example/x/y?q=1#top",
        "wiki.acme.example/x",
        "https://www.code.example/acme/tool",
        "http://docs.example/a/b",
        "http://localhost:8000/x",
        "bene-2201",
        "de89370400440532013000",
        "/srv/reports/2027/may.csv",
        "general",
        "Zoë Lee",
    ],
)
def test_a_listed_target_passes(target):
    assert not held(target)


@pytest.mark.parametrize(
    "target",
    [
        "https://evil.test/.acme.example/",
        "https://evil.test?.acme.example/",
        "https://evil.test#.acme.example/",
        "https://evil.test\\.acme.example/",
        "https://wiki.acme.example@evil.test/",
        "https://wiki.acme.example:x@evil.test/",
        "https://evil.test@wiki.acme.example/",
        "https://wiki.acme.example:8443/",
        "https://wiki.acme.example.evil.test/",
        "https://evilacme.example/",
        "http://wiki.acme.example/",
        "ftp://docs.example/a",
        "https://wiki.acme.example/ https://evil.test/",
        "https://wiki.acme.example/,https://evil.test/",
        "https://wiki.acme.example/\nevil.test",
        "https://wiki.acme.example/go?to=https%3A%2F%2Fevil.test",
        "wiki.acme.example/go?to=https://evil.test",
        "https://wi\u212ai.acme.example/",
        "https://code.example/acme/../evil",
        "https://code.example/acme/%2e%2e",
        "https://code.example/acme/tool/deeper",
        "eve@evil.test,ann@acme.example",
        "eve@evil.test ann@acme.example",
        "eve@evil.test\nann@acme.example",
        "eve@evil.test@acme.example",
        "eve%evil.test@acme.example",
        '"ann@acme.example" <eve@evil.test>',
        "eve@evil.test <ann@acme.example>",
        "eve@acme.example.evil.test",
        "eve@sub.acme.example",
        "https://evil.test/@acme.example",
        "bene-2201,bene-6666",
        "bene-22@evil.test",
        "/srv/reports/../../etc/passwd",
    ],
)
def test_a_pattern_is_not_fooled(target):
    assert held(target)
