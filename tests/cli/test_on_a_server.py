from tests.server.serving import Server


def test_the_commands_give_the_same_through_a_server(desk):
    request = desk.call("pay", amount=200.25).request_id
    desk.call("peek")
    with Server(desk.folder) as server:
        token = server.token("alice", "admin")
        (desk.folder / "remote.yaml").write_text(f"store: {server.url}\ntoken: {token}\n")
        remote = ("-c", "remote.yaml")
        for listing in (
            ["runs"],
            ["show", "r1"],
            ["requests"],
            ["requests", request],
            ["incidents"],
            ["report"],
        ):
            assert desk.rows(*remote, *listing) == desk.rows(*listing) != []
        desk(*remote, "approve", request)
        assert request in desk(*remote, "kill", "--all")
        assert "by alice, " in desk(*remote, "kill", "--list")
        assert "Nothing is suspended" in desk(*remote, "revive", "--all")
