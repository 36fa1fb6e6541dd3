"""It uses the JVM side's `pipe`, which starts tasks ten times faster than PySpark's."""

import os
import time
from typing import Any

from harness import median
from pyspark.sql import SparkSession

from systems.workloads import COUNT, PAUSE, SPLIT, TEXT, TEXT_MB, TRUE, record

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
began = time.monotonic()
builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
spark: Any = builder.config("spark.driver.memory", "4g").config("spark.log.level", "ERROR").getOrCreate()
context, jvm = spark.sparkContext._jsc, spark._jvm


def run(tasks: int) -> None:
    context.parallelize([], tasks).pipe([TRUE]).count()


def count_words() -> None:
    words = context.textFile(str(TEXT), 2).pipe(["sh", "-c", SPLIT])
    table = spark._jsparkSession.createDataset(words.rdd(), jvm.org.apache.spark.sql.Encoders.STRING())
    by_word = spark.sparkContext._gateway.new_array(jvm.org.apache.spark.sql.Column, 1)
    by_word[0] = table.col("value")
    table.repartition(2, by_word).javaRDD().pipe(["sh", "-c", COUNT]).count()


run(1)
record("cold", 1000 * (time.monotonic() - began))
record("rate", 1000 / median(lambda: run(1000), 3))
record("api", 1000 * median(lambda: run(1), 31, PAUSE))
record("api_busy", 1000 * median(lambda: run(1), 101))
record("words", TEXT_MB / median(count_words, 3))
spark.stop()
