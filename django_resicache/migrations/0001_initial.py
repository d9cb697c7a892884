from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            name="Ledger",
            fields=[
                ("queue", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("batch", models.BigIntegerField(default=0)),
            ],
            options={"default_permissions": ()},
        ),
    ]
