"""Needs `ihatemoney`, `psycopg2-binary` and `gunicorn`. Run as a script, it fills its database."""

import datetime
import os

from ihatemoney.currency_convertor import CurrencyConverter
from ihatemoney.run import create_app

import runopsy_replay as rr


class Settings:
    SECRET_KEY = os.environ.get("SECRET_KEY", "for development")
    SQLALCHEMY_DATABASE_URI = "postgresql+psycopg2:///postgres"
    SESSION_COOKIE_SECURE = False
    MAIL_SUPPRESS_SEND = True


CurrencyConverter.get_rates = lambda converter: {"XXX": 1.0}  # It would ask a public service.
app = create_app(Settings)
app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, "bundles")

if __name__ == "__main__":
    from ihatemoney.models import Bill, Person, Project, db
    from werkzeug.security import generate_password_hash

    with app.app_context():
        trip = Project(id="trip", name="Trip", contact_email="maria.okafor@example.org", default_currency="XXX")
        trip.password = generate_password_hash("correct horse 9")
        people = [Person(name=name, project=trip, weight=1) for name in ("Maria", "Jonas")]
        db.session.add_all([trip, *people])
        db.session.flush()
        bill = {"amount": 30, "date": datetime.date(2025, 3, 1), "payer_id": people[0].id, "what": "Fuel"}
        db.session.add(Bill(**bill, owers=people, original_currency="XXX", project_default_currency="XXX"))
        db.session.commit()
