"""Uploads that are damaged in PostgreSQL."""

import pytest
from servers import sql
from test_postgres import Pair


@pytest.mark.parametrize("damage", ["UPDATE gangway_pieces SET data = 'wrong'", "DELETE FROM gangway_pieces"])
def test_a_damaged_upload_is_an_error_and_the_next_submission_mends_it(cluster, postgres, damage):
    pair = Pair(cluster, postgres.new_database()).start_both()
    (cluster.folder / "tool").write_text("right")
    command = ["--artifact=tool", "--", "cat", "tool"]
    job = cluster.submit(*command)
    sql(pair.url, f"{damage} WHERE name LIKE 'uploads/%'")
    cluster.start_executor("e1")
    assert "the scheduler cannot read its copy" in cluster.attempt("wait", job).stderr
    assert cluster.gangway("run", *command) == "right"
