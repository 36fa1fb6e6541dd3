apiVersion: v2
name: gangway
description: A Gangway scheduler, with pools of executor pods that follow demand
version: 0.2.0
appVersion: 0.2.0
