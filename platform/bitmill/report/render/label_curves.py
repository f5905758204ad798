from bitmill.report.render.charts import label_chart as label_chart
