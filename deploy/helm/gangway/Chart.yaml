apiVersion: v2
name: gangway
description: A Gangway scheduler, with pools of executor pods that follow demand
version: 0.1.0
appVersion: 0.1.0
