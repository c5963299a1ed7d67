"""A small shop. `app` is the site, and `queue` is what a worker runs: `potatoq-sa -A shop:queue worker`."""

import os
import re
from pathlib import Path

from flask import Flask
from potatoq_sa import bind_session, dashboard

from shop import office, storefront
from shop.models import db, money
from shop.tasks import queue

_url = os.environ.get("DATABASE_URL") or f"sqlite:///{Path(__file__).parent.parent / 'shop.db'}"

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", _url)
app.config["MAX_CONTENT_LENGTH"] = office.MAX_MEGABYTES * 2**20
app.config["OFFICE_PASSWORD"] = os.environ.get("SHOP_PASSWORD")
app.add_template_filter(money)
app.register_blueprint(storefront.pages)
app.register_blueprint(office.pages, url_prefix="/office")
app.register_blueprint(dashboard.blueprint(queue, auth=office.staff_only), url_prefix="/office/jobs")
db.init_app(app)

bind_session(db.session)  # from here on, delay() waits for the session's COMMIT
queue.init_flask(app)
with app.app_context():
    queue.conf.database = db.engine
