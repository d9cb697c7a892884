from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Product",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slug", models.SlugField(unique=True)),
                ("name", models.CharField(max_length=100)),
                ("category", models.SlugField()),
                ("price", models.DecimalField(decimal_places=2, max_digits=8)),
                ("sold", models.PositiveIntegerField(default=0)),
            ],
        ),
    ]
