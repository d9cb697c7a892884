from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("django_resicache", "0002_outbox")]
    operations = [
        migrations.CreateModel(
            name="Dashboard",
            fields=[],
            options={
                "verbose_name": "cache dashboard",
                "verbose_name_plural": "cache dashboard",
                "permissions": [
                    ("view_dashboard", "Can view the cache dashboard"),
                    ("purge_cache", "Can purge the cache"),
                ],
                "proxy": True,
                "default_permissions": (),
            },
            bases=("django_resicache.ledger",),
        ),
    ]
