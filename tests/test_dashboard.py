"""The dashboard's pages, buttons and guards, through Flask's and FastAPI's test clients."""

import re
import threading
from datetime import UTC, datetime, timedelta
from html import unescape
from urllib.parse import urlencode

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from flask import Flask, g, redirect
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session, chain
from potatoq_sa.dashboard import asgi, basic_auth, blueprint
from potatoq_sa.dashboard.charts import Chart, round_count, round_seconds
from potatoq_sa.exceptions import ConfigurationError
from potatoq_sa.model.times import duration
from tests.project import ROOT, working
from tests.test_docs import blocks
from tests.waiting import wait_until

pytestmark = pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
on_one_backend = pytest.mark.backends("sqlite")

PAGES = ["", "jobs", "errors", "queues", "schedules", "workers"]
MARKUP = "\"'><script>alert(1)</script>"
OURS = {"Sec-Fetch-Site": "same-origin"}


def everyone(request):
    return True


def mounted(app, auth=everyone):
    site = Flask(__name__)
    site.register_blueprint(blueprint(app, auth=auth), url_prefix="/ops")
    return site


@pytest.fixture
def client(app):
    return mounted(app).test_client()


@pytest.fixture
def fail(app):
    @app.task(name="fail")
    def fail(message):
        raise ValueError(message)

    return fail


def kill(task, *messages):
    results = [task.delay(message) for message in messages]
    with working(task.app):
        wait_until(lambda: all(result.state == "FAILURE" for result in results))
    return [result.id for result in results]


def words(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def press(client, page, label, **fields):
    """Submit as a browser would: to the button's address, with the page's hidden fields."""
    own = re.search(rf'formaction="([^"]*)"[^>]*>{label}<', page.text)
    assert own or f">{label}</button>" in page.text
    action = own or re.search(r'method="post" action="([^"]*)"', page.text)
    data = {}
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text):
        data.setdefault(name, []).append(unescape(value))
    return client.post(unescape(action[1]), data=data | fields, headers=OURS, follow_redirects=True)


def states(app):
    return {job.id: job.state for job in app.jobs.list(limit=1000).jobs}


# Getting in


@pytest.mark.parametrize("mount", [blueprint, asgi])
def test_it_refuses_to_start_without_auth(mount):
    async def never_awaited(request):
        return False

    app = Potatoq("shop")
    with pytest.raises(TypeError, match="auth"):
        mount(app)
    for auth in (None, True, never_awaited):
        with pytest.raises(ConfigurationError, match="auth"):
            mount(app, auth=auth)


@pytest.mark.parametrize("password", ["", None])
def test_basic_auth_refuses_a_password_that_was_never_set(password):
    with pytest.raises(ConfigurationError, match="password"):
        basic_auth("ops", password)


@on_one_backend
def test_every_route_is_behind_auth(app):
    site = mounted(app, basic_auth("ops", "pässword"))
    client = site.test_client()
    for rule in (rule for rule in site.url_map.iter_rules() if rule.rule.startswith("/ops")):
        path = re.sub(r"<any\((\w+).*>", r"\1", rule.rule).replace("<path:filename>", "dashboard.css")
        for given in (None, ("ops", "wrong"), ("", "pässword")):
            method = "POST" if "POST" in rule.methods else "GET"
            response = client.open(path, method=method, auth=given, headers=OURS)
            assert (response.status_code, response.www_authenticate.type) == (401, "basic"), path
    assert client.get("/ops/", auth=("ops", "pässword")).status_code == 200


@on_one_backend
def test_only_true_admits(app):
    for verdict, status in [
        (True, 200),
        (False, 403),
        (None, 403),
        (redirect("/login"), 302),
        (("No", 401), 500),
    ]:
        assert mounted(app, lambda request, it=verdict: it).test_client().get("/ops/").status_code == status


@on_one_backend
def test_only_its_own_pages_can_change_anything(app, client):
    def pause(headers):
        return client.post("/ops/queues/pause?queue=mail", headers=headers).status_code

    for foreign in (
        {},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"},
        {"Origin": "http://elsewhere.test"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
    ):
        assert pause(foreign) == 403
    assert client.get("/ops/queues/pause?queue=mail").status_code == 405
    assert app.jobs.paused() == []
    assert pause(OURS) == pause({"Origin": "http://localhost"}) == 303
    assert [pause.name for pause in app.jobs.paused()] == ["mail"]


@on_one_backend
def test_an_action_leads_back_only_to_the_dashboard(client):
    for back in ("https://elsewhere.test/", "//elsewhere.test", "static", "jobs?task=a\r\nX: y&_external=1"):
        response = client.post("/ops/queues/pause?queue=mail", data={"back": back}, headers=OURS)
        assert re.fullmatch(r"/ops/(jobs)?\?\S+", response.location)


@on_one_backend
def test_it_mounts_in_fastapi_under_any_prefix(app):
    api = FastAPI()
    api.mount("/admin/background", asgi(app, auth=basic_auth("ops", "secret")))
    with TestClient(api) as client:
        assert client.get("/admin/background/").status_code == 401
        client.auth = ("ops", "secret")
        links = set(re.findall(r'(?:href|src)="([^"#]+)"', client.get("/admin/background").text))
        assert len(links) > len(PAGES)
        for link in links:
            assert link.startswith("/admin/background/")
            assert client.get(unescape(link)).status_code == 200
        done = client.post("/admin/background/queues/pause?queue=mail", data={"back": "queues"}, headers=OURS)
        assert done.url.path == "/admin/background/queues"
        assert "mail Paused" in words(done)


@on_one_backend
def test_the_manuals_examples_run(app, monkeypatch):
    monkeypatch.setenv("DASHBOARD_PASSWORD", "secret")
    names = {"app": app, "__name__": __name__}
    for example in blocks(ROOT / "docs/dashboard.md", "python"):
        exec(example, names)
    flask = names["site"].test_client()
    assert flask.get("/jobs/").status_code == 401
    assert "Overview" in words(flask.get("/jobs/", auth=("ops", "secret")))
    with TestClient(names["api"]) as fastapi:
        assert fastapi.get("/jobs/").status_code == 401
        assert "Overview" in words(fastapi.get("/jobs/", auth=("ops", "secret")))

    staffed = names["office"]
    staffed.secret_key = "for the test"
    client = staffed.test_client()
    assert client.get("/jobs/").location == "/login"
    for role, status in [("customer", 403), ("staff", 200)]:
        with client.session_transaction() as session:
            session["role"] = role
        assert client.get("/jobs/").status_code == status


# Looking


def test_an_empty_queue_has_every_page_and_says_that_no_worker_runs(client):
    for page in (*PAGES, "?period=24h", "jobs?state=merged&task=&since=6h"):
        response = client.get(f"/ops/{page}")
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert response.headers["Cache-Control"] == "no-store"
    assert "No worker is running" in words(client.get("/ops/"))


def test_markup_stays_text_and_secrets_stay_masked(app, client):
    gate = threading.Event()

    @app.task(name=MARKUP, queue=MARKUP, bind=True)
    def hostile(self, text, password, then):
        if then == "raise":
            raise ValueError(text)
        if then == "wait":
            self.update_state(state=MARKUP, meta={"current": 1, "total": 4, text: text})
            gate.wait()
        return text

    app.schedules.set(MARKUP, hostile.s(MARKUP, "hunter2", "return"), 3600)
    dead = hostile.apply_async((MARKUP, "hunter2", "raise"), task_id=f"a/../{MARKUP}")
    done, busy = (hostile.delay(MARKUP, "hunter2", then) for then in ("return", "wait"))
    jobs = [f"job?{urlencode({'id': result.id})}" for result in (dead, done, busy)]
    searches = [f"jobs?{urlencode({name: MARKUP})}" for name in ("task", "error_is", "since")]
    with working(app):
        try:
            wait_until(lambda: (dead.state, done.state, busy.state) == ("FAILURE", "SUCCESS", MARKUP))
            pages = {page: client.get(f"/ops/{page}") for page in (*PAGES, *jobs, *searches)}
        finally:
            gate.set()
    pages["question"] = press(client, pages["errors"], "Delete…")
    for name, page in pages.items():
        assert "<script>alert(1)</script>" in words(page), name
        assert "<script>alert" not in page.text, name
        assert "hunter2" not in page.text, name
    assert re.search("It died .* Attempt 1 failed .* Traceback .* raise ValueError", words(pages[jobs[0]]))
    assert re.search("Succeeded after .* Result", words(pages[jobs[1]]))
    assert '<progress value="1" max="4"' in pages[jobs[2]].text


def test_pages_of_jobs_keep_their_filter_and_miss_none(app, client, fail):
    wanted = [result.id for result in fail.delay_many([(n,) for n in range(120)])]
    app.send_task("other")
    seen, link = [], "/ops/jobs?state=ready&task=fail"
    while link:
        page = client.get(link).text
        seen += re.findall(r'type="checkbox" name="id" value="([^"]+)"', page)
        link = unescape("".join(re.findall(r'rel="next" href="([^"]+)"', page)))
    assert sorted(seen) == sorted(wanted)


def test_a_workflow_is_shown_in_the_order_of_its_steps(app, client, fail):
    first, last = (app.task(name=name)(lambda *given: None) for name in ("first", "last"))
    result = chain(first.s(), fail.si("stuck"), last.s()).apply_async()
    with working(app):
        wait_until(lambda: app.jobs.count(state="dead").value)
    page = words(client.get(f"/ops/job?id={result.id}"))
    assert "of its workflow is dead" in page
    assert re.search("1 dead 1 succeeded 1 waiting .* first Succeeded .* fail .* Dead .* last Waiting", page)


def test_a_capped_count_says_so(app, client, fail, monkeypatch):
    fail.apply_async(["now"], countdown=3600)
    assert "counting stopped" not in words(client.get("/ops/queues"))
    monkeypatch.setattr("potatoq_sa.store.overview.CAP", 0)
    assert re.search(r"0\+ .* counting stopped", words(client.get("/ops/queues")))


def test_a_schedule_that_nothing_fires_is_marked(app, client, fail, monkeypatch):
    app.schedules.set("hourly", fail.s("tick"), 3600)
    assert "Overdue" not in words(client.get("/ops/schedules"))
    monkeypatch.setattr("potatoq_sa.dashboard.pages._OVERDUE", timedelta(hours=-2))
    assert "Overdue" in words(client.get("/ops/schedules"))


def test_bad_addresses_get_a_reason(client):
    for page, status, reason in [
        ("jobs?state=asleep", 400, "one of running"),
        ("jobs?since=yesterday", 400, "1h, 6h, 24h or a time"),
        ("jobs?cursor=x", 400, "cursor"),
        ("jobs?task=%00", 400, "task"),
        ("?period=1y", 400, "period"),
        ("job", 400, "id"),
        ("job?id=nothing", 404, "no record of this job"),
    ]:
        response = client.get(f"/ops/{page}")
        assert (response.status_code, reason in words(response)) == (status, True), page


def test_a_database_without_the_tables_is_explained(sqlite_url):
    app = Potatoq("shop", database=sqlite_url)
    response = mounted(app).test_client().get("/ops/")
    app.close()
    assert response.status_code == 503
    assert "migrate" in words(response)


# Repairing


def test_an_error_group_is_retried_and_no_other(app, client, fail):
    *group, other = kill(fail, "disk & net", "disk & net", "disk & network")
    question = press(client, client.get("/ops/errors"), "Retry…")
    assert "Retry 2 dead jobs?" in words(question)
    assert set(states(app).values()) == {"dead"}
    assert "Queued 2 jobs." in words(press(client, question, "Yes, retry"))
    assert states(app) == {**dict.fromkeys(group, "ready"), other: "dead"}


def test_a_group_of_varying_messages_is_retried_as_one(app, client, fail):
    kill(fail, *(f"order {n}" for n in range(5)))
    page = client.get("/ops/errors")
    assert "one of 5 ValueError messages" in words(page)
    assert "Queued 5 jobs." in words(press(client, press(client, page, "Retry…"), "Yes, retry"))


def test_deleting_all_spares_jobs_that_died_after_the_question(app, client, fail):
    kill(fail, "early")
    question = press(client, client.get("/ops/jobs?state=dead"), "Delete all…")
    assert "Delete 1 dead job?" in words(question)
    [late] = kill(fail, "late")
    assert "Deleted 1 job." in words(press(client, question, "Yes, delete"))
    assert states(app) == {late: "dead"}


def test_only_ticked_jobs_change(app, client, fail):
    first, second, third, fourth = (fail.apply_async([n], countdown=3600).id for n in range(4))
    page = client.get("/ops/jobs?state=scheduled")
    assert "No jobs are selected" in words(press(client, page, "Delete selected…", confirmed="yes"))
    press(client, page, "Run selected", id=first)
    press(client, press(client, page, "Cancel selected…", id=second), "Yes, cancel")
    gone = press(client, press(client, client.get(f"/ops/job?id={third}"), "Delete…"), "Yes, delete")
    assert (gone.status_code, gone.request.path) == (200, "/ops/jobs")
    for vague in ("", "task=fail", "state=scheduled&task="):
        response = client.post(f"/ops/matching/delete?{vague}", data={"confirmed": "yes"}, headers=OURS)
        assert response.status_code == 400
    assert states(app) == {first: "ready", second: "revoked", fourth: "scheduled"}


@pytest.mark.usefixtures("fail")
def test_queues_and_tasks_pause_and_resume(app, client):
    page = client.get("/ops/queues")
    for label, paused in [("Pause", ["default"]), ("Pause", ["default", "fail"]), ("Resume", ["fail"])]:
        page = press(client, page, label)
        assert [pause.name for pause in app.jobs.paused()] == paused


def test_schedule_buttons_ignore_a_transaction_that_the_host_app_never_commits(app, fail):
    app.schedules.set("hourly", fail.s("tick"), 3600)
    engine = create_engine(app.database.engine.url)
    Session = sessionmaker(engine)
    bind_session(Session)

    def auth(request):
        g.session = Session()
        g.session.begin()
        return True

    site = mounted(app, auth)
    site.teardown_request(lambda error: g.session.close())
    client = site.test_client()
    page = press(client, client.get("/ops/schedules"), "Pause")
    assert app.schedules.get("hourly").paused
    page = press(client, press(client, page, "Run now"), "Resume")
    [job] = app.jobs.list().jobs
    assert job.id in page.text
    assert not app.schedules.get("hourly").paused
    engine.dispose()


# Charts and wording


def test_a_chart_holds_its_peak_and_shows_the_smallest_value():
    for peak in (0, 1, 2, 3, 9, 11, 99, 1234, 10**6 + 1):
        assert peak <= round_count(peak) <= max(2 * peak, 2)
        assert round_count(peak) % 2 == 0
        assert peak <= round_seconds(peak)
    chart = Chart.of([(datetime.now(UTC), value) for value in (0, 1, 4000, 8000)], round_count)
    assert [point.height for point in chart.points] == [0, 1, 50, 100]
    assert chart.ticks == [8000, 4000, 0]


def test_durations_read_naturally():
    expected = {0: "0 s", 0.25: "250 ms", 0.9999: "1 s", 2.54: "2.5 s", 59.7: "1 min", 90: "1 min 30 s"}
    expected |= {1250: "20 min", 3600: "1 h", 86_400 * 3.5: "3 d 12 h"}
    assert {seconds: duration(seconds) for seconds in expected} == expected
