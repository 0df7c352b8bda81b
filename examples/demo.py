"""Both classifiers and the embedder beside plain baselines, with no download."""

import time
from collections import Counter

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sknumembed import NumericEmbedClassifier, TokenEmbedder, TokenSequenceClassifier


def compare(title, models, X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(f"\n{title}\n{'':34}accuracy  log loss  fit (s)")
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(X_train, y_train)
        elapsed = time.perf_counter() - start
        accuracy = accuracy_score(y_test, model.predict(X_test))
        loss = log_loss(y_test, model.predict_proba(X_test))
        print(f"{name:34}{accuracy:8.3f}{loss:10.3f}{elapsed:9.1f}")


def table_models():
    return {
        "NumericEmbedClassifier": NumericEmbedClassifier(random_state=0),
        "LogisticRegression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "MLPClassifier": make_pipeline(
            StandardScaler(), MLPClassifier(max_iter=999, random_state=0)
        ),
        "HistGradientBoostingClassifier": HistGradientBoostingClassifier(random_state=0),
    }


def generate_likes(n_rows):
    """Each viewer likes some genres. Nothing but who liked what tells a film's genre."""
    rng, genres = np.random.default_rng(0), ["comedy", "drama", "horror", "western", "musical"]
    viewer, film = rng.integers(150, size=n_rows), rng.integers(60, size=n_rows)
    likes = rng.normal(size=(150, 5))[viewer, film % 5] + rng.normal(0, 0.3, n_rows) > 0
    pairs = zip(viewer, film, strict=True)
    return [{"viewer": f"v{v}", "film": f"{genres[f % 5]}{f}"} for v, f in pairs], likes


def search_embed_dim(X, y):
    print("\nA generated task: which viewer likes which film? And which embed_dim?")
    sizes, split = [1, 2, 16], ShuffleSplit(1, test_size=0.25, random_state=0)
    model = NumericEmbedClassifier(random_state=0)
    search = GridSearchCV(model, {"embed_dim": sizes}, cv=split, scoring="neg_log_loss").fit(X, y)
    for size, score in zip(sizes, search.cv_results_["mean_test_score"], strict=True):
        print(f"embed_dim={size}: log loss {-score:.3f}")
    print(f"chosen: embed_dim={search.best_params_['embed_dim']}")
    neighbours = search.best_estimator_.get_embeddings("film").most_similar("horror2", n=4)
    print("nearest to horror2:", ", ".join(f"{name} ({near:.2f})" for name, near in neighbours))


def recommend_without_labels():
    print("\nGenerated baskets, with no labels: is a hidden item among five recommendations?")
    rng, aisles = np.random.default_rng(0), ["bread", "fruit", "paint", "tea", "toy", "wine"]
    baskets = [[f"{a}{i}" for i in rng.permutation(10)[:5]] for a in rng.choice(aisles, 1200)]
    train, new = baskets[:1000], baskets[1000:]
    embedder = TokenEmbedder(embed_dim=8, random_state=0).fit(train)
    commonest = Counter(item for basket in train for item in basket).most_common(5)
    for name, lists in {
        "TokenEmbedder": embedder.recommend([basket[1:] for basket in new], n=5),
        "The commonest items": [commonest] * len(new),
    }.items():
        hits = [basket[0] in dict(found) for basket, found in zip(new, lists, strict=True)]
        print(f"{name:34}{np.mean(hits):8.3f}")
    neighbours = embedder.get_embeddings().most_similar("tea3", n=4)
    print("nearest to tea3:", ", ".join(f"{name} ({near:.2f})" for name, near in neighbours))


def generate_order_task(n_rows, length=40, seed=0):
    """Random words, with "lock" and "key" far apart. The label says which comes first."""
    rng = np.random.default_rng(seed)
    words = rng.choice([f"w{i}" for i in range(50)], (n_rows, length)).astype(object)
    labels = rng.integers(2, size=n_rows)
    rows, third = np.arange(n_rows), length // 3
    words[rows, rng.integers(2, third, n_rows)] = np.where(labels, "lock", "key")
    words[rows, rng.integers(2 * third, length - 2, n_rows)] = np.where(labels, "key", "lock")
    return [" ".join(row) for row in words], labels


def generate_customers(n_rows):
    """Each customer has an age and a list of events.

    The young leave if they complain after their refund, and the old if they complain before it.
    """
    rng, rows = np.random.default_rng(0), []
    ages, complains_last = rng.integers(18, 90, n_rows), rng.random(n_rows) < 0.5
    for age, is_last in zip(ages.tolist(), complains_last, strict=True):
        events = [f"page{i}" for i in rng.integers(20, size=rng.integers(8, 20))]
        first, second = np.sort(rng.choice(len(events), 2, replace=False))
        events[first], events[second] = (
            ("refund", "complaint") if is_last else ("complaint", "refund")
        )
        rows.append({"age": age, "events": events})
    return rows, complains_last ^ (ages > 65)


def count_events(rows):
    return [{"age": row["age"], **Counter(row["events"])} for row in rows]


def main():
    compare("Breast cancer", table_models(), *load_breast_cancer(return_X_y=True))
    compare("Digits", table_models(), *load_digits(return_X_y=True))
    search_embed_dim(*generate_likes(6000))
    recommend_without_labels()
    models = {
        "TokenSequenceClassifier": TokenSequenceClassifier(random_state=0),
        "TF-IDF and LogisticRegression": make_pipeline(
            TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()
        ),
    }
    compare("A generated task: which of two words comes first?", models, *generate_order_task(2000))

    models = {
        "NumericEmbedClassifier": NumericEmbedClassifier(
            sequence_features=["events"], random_state=0
        ),
        "HistGradientBoosting on counts": make_pipeline(
            FunctionTransformer(count_events),
            DictVectorizer(sparse=False),
            HistGradientBoostingClassifier(random_state=0),
        ),
    }
    compare(
        "A generated table with an age and a column of events", models, *generate_customers(2000)
    )


if __name__ == "__main__":
    main()
