from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("policies", "0002_folded_names"), ("changes", "0002_earlier_history")]

    operations = [migrations.DeleteModel("Revision")]
