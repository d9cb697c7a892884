from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_resicache", "0001_initial")]
    operations = [
        migrations.CreateModel(
            name="Outbox",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("cache_alias", models.CharField(max_length=255)),
                ("saved_at_s", models.FloatField()),
                ("size", models.IntegerField()),
                ("invalidations", models.TextField()),
            ],
            options={"default_permissions": ()},
        ),
    ]
