"""What staff see: the nightly reports, and importing a price list."""

from flask import Blueprint, Response, abort, current_app, redirect, render_template, request, url_for
from potatoq_sa import GroupResult, chord
from potatoq_sa.dashboard import basic_auth

from shop import price_list
from shop.models import DailyReport, ProductImport, db
from shop.tasks import finish_import, queue, save_products

CHUNK = 100
MAX_MEGABYTES = 5

pages = Blueprint("office", __name__)


def staff_only(request):
    """True, or the response that turns a stranger away. The dashboard uses it too."""
    if password := current_app.config["OFFICE_PASSWORD"]:
        return basic_auth("staff", password)(request)
    return Response("Set SHOP_PASSWORD to open the back office.\n", 403)


@pages.before_request
def guard():
    # A browser sends the password along with another site's form too.
    if request.method == "POST" and request.origin and request.origin.partition("://")[2] != request.host:
        abort(403)
    verdict = staff_only(request)
    return None if verdict is True else verdict


@pages.get("/")
def home(problem=None):
    reports = db.session.scalars(db.select(DailyReport).order_by(DailyReport.day.desc()).limit(14)).all()
    imports = db.session.scalars(db.select(ProductImport).order_by(ProductImport.id.desc()).limit(5)).all()
    return render_template("office.html", reports=reports, imports=imports, problem=problem)


@pages.errorhandler(413)
def too_large(error):
    return home(f"The file is over {MAX_MEGABYTES} MB. Split it into smaller ones."), 413


@pages.post("/imports")
def start_import():
    try:
        rows = price_list.read(request.files["file"].read())
    except price_list.BadPriceList as error:
        return home(f"{error} Nothing was imported."), 400
    db.session.add(started := ProductImport(rows=len(rows)))
    db.session.flush()
    chunks = [save_products.s(rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK)]
    result = chord(chunks, finish_import.si(started.id)).apply_async()
    started.group_id = result.parent.id
    db.session.commit()  # the record and all of its jobs, together
    return redirect(url_for(".show_import", id=started.id), 303)


@pages.get("/imports/<int(max=2147483647):id>")
def show_import(id):
    shown = db.get_or_404(ProductImport, id)
    return render_template("import.html", shown=shown, chunks=GroupResult(shown.group_id, queue).counts())


@pages.post("/imports/<int(max=2147483647):id>/cancel")
def cancel_import(id):
    shown = db.get_or_404(ProductImport, id)
    if queue.AsyncResult(shown.group_id).revoke():  # the whole chord, with its last step
        db.session.execute(
            db.update(ProductImport).filter_by(id=id, state="running").values(state="cancelled")
        )
        db.session.commit()
    return redirect(url_for(".show_import", id=id), 303)
