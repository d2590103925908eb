import mlflow
import pandas as pd

from sk_isrank import EventRecommender


class Recommender(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.model = EventRecommender.load(context.artifacts["model"])

    def predict(self, context, model_input: pd.DataFrame, params=None):
        """Return ten items for each user in a table."""
        return self.model.recommend(model_input[self.model.user])


mlflow.models.set_model(Recommender())
