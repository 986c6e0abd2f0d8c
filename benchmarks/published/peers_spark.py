"""Spark MLlib on two local cores, with its data cached and its JVM warm. It needs Java 17."""

import math
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from pyspark.ml.classification import GBTClassifier, LinearSVC, LogisticRegression
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.regression import LinearRegression
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from benchmarks.harness import CORES, best_time
from benchmarks.linear.trace import Trace

_WARM_ITERATIONS = 6
_ROWS_BYTES = 16 << 20  # Spark's batches count rows, and a row of genotype is 2 MB


@contextmanager
def session():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "12g",
            "spark.driver.maxResultSize": "0",
            "spark.local.dir": folder,
            "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
            "spark.kryoserializer.buffer.max": "1g",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
        }
        builder = SparkSession.builder.master(f"local[{CORES}]").config(map=settings)
        # As Spark's guide advises: its tasks are the parallelism, and BLAS threads would contend.
        with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
            spark = builder.getOrCreate()
        with spark:
            blas = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getName()
            if not blas.endswith("JNIBLAS"):
                raise RuntimeError(
                    f"MLlib fell back on {blas}. Install OpenBLAS, to be fair to it."
                )
            yield spark


def _sparse_vectors(X):
    """As Spark stores them, with each row's indices in order."""
    X = X.tocsr().sorted_indices()
    kinds, sizes = np.zeros(X.shape[0], np.int8), np.full(X.shape[0], X.shape[1], np.int32)
    lists = X.indices.astype(np.int32), X.data.astype(float)
    fields = kinds, sizes, *(pa.ListArray.from_arrays(X.indptr, each) for each in lists)
    return pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])


@contextmanager
def cached(spark, X, y):
    """A frame of `features` and `label`, in memory, in one partition per core."""
    batch = int(np.clip(_ROWS_BYTES * X.shape[0] // (8 * X.size), 1, 4096))
    spark.conf.set("spark.sql.parquet.columnarReaderBatchSize", batch)
    spark.conf.set("spark.sql.inMemoryColumnarStorage.batchSize", batch)
    with tempfile.TemporaryDirectory() as folder:
        if sp.issparse(X):
            table = pa.table({"features": _sparse_vectors(X), "label": y.astype(float)})
            pq.write_table(table, f"{folder}/data", row_group_size=8 * batch)
            schema = StructType().add("features", VectorUDT()).add("label", "double")
            frame = spark.read.schema(schema).parquet(folder)
        else:
            rows = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
            table = pa.table({"x": rows, "label": y.astype(float)})
            pq.write_table(table, f"{folder}/data", row_group_size=8 * batch)
            frame = spark.read.parquet(folder)
            frame = frame.select(array_to_vector("x").alias("features"), "label")
        frame = frame.repartition(CORES).cache()
        frame.count()
        yield frame
        frame.unpersist(blocking=True)


def estimator_for(problem):
    """MLlib's estimator of the same objective, or None: it has no squared hinge."""
    same = {"standardization": False, "tol": 1e-6, "fitIntercept": problem.intercept}
    if problem.model == "lasso":  # OWL-QN; on the normal equations if there are few features
        return partial(LinearRegression, regParam=problem.alpha, elasticNetParam=1.0, **same)
    kind = {"logistic": LogisticRegression, "hinge": LinearSVC}.get(problem.model)
    return kind and partial(kind, regParam=1 / len(problem.data[1]), **same)


def linear(spark, problem, accuracy, cap):
    """Whole fits, the last of which takes no more iterations than the accuracy needs."""
    make = estimator_for(problem)

    def fit(iterations):
        seconds, model = best_time(lambda: make(maxIter=iterations).fit(frame), 1)
        objective = problem.objective(model.coefficients.toArray(), model.intercept)
        summary = model.summary() if callable(model.summary) else model.summary
        history = np.array(summary.objectiveHistory)  # on a scale of MLlib's own
        return seconds, history * (objective / history[-1]) / problem.optimum - 1

    with cached(spark, *problem.data) as frame:
        fit(iterations := _WARM_ITERATIONS)
        while True:
            seconds, errors = fit(iterations)
            if errors[-1] <= accuracy:
                seconds, errors = fit(int(np.argmax(errors <= 0.99 * accuracy)) or iterations)
            if errors[-1] <= accuracy or seconds > cap or len(errors) < iterations:
                return Trace([seconds], [float(errors[-1])])
            # Aim past the cap, since a part of the time does not grow with the iterations.
            iterations = math.ceil(iterations * 1.4 * cap / seconds)


def trees(spark, X, y, n_trees):
    """Seconds for so many trees of our default depth, rate and bins."""
    make = partial(GBTClassifier, maxDepth=6, stepSize=0.1, maxBins=256, cacheNodeIds=True)
    with cached(spark, X, y) as frame:
        make(maxIter=1).fit(frame.sample(0.05))
        return best_time(lambda: make(maxIter=n_trees, maxMemoryInMB=1024).fit(frame), 1)[0]
