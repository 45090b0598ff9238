from gateway import Usage


def test_a_chat_upstreams_own_figures_add_up():
    once = Usage(1, 2, native={"chat": {"cost": 0.25, "details": {"audio": 1}, "is_byok": True}})
    assert (once + once).native == {"chat": {"cost": 0.5, "details": {"audio": 2}, "is_byok": True}}
