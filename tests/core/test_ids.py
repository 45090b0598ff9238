from gateway.core.ids import item_ids, new_id, response_of


def test_an_items_id_leads_to_its_response():
    id = new_id("resp")
    make = item_ids(id)
    assert {response_of(make("msg")) for _ in range(70_000)} == {id}
