apiVersion: v2
name: worker
description: A team's chart, with a TWD, its Connection and the Connection's Secret
version: 1.0.0
