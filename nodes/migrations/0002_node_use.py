from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("nodes", "0001_initial")]

    operations = [migrations.RenameModel("Forecast", "NodeUse")]
