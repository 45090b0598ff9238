from gateway import Usage


def test_a_sum_of_usage_keeps_each_sides_marks():
    total = Usage(1, native={"chat": {"estimated": True}}) + Usage(2, native={"chat": {"audio": 3}})
    assert total == Usage(3, native={"chat": {"estimated": True, "audio": 3}})
