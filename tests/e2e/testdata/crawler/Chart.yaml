apiVersion: v2
name: crawler
description: A team's chart whose pods really run, with all that they need in the release
version: 1.0.0
