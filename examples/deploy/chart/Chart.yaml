apiVersion: v2
name: gateway
description: Python agents and model servers behind the OpenAI and Anthropic protocols
type: application
version: 0.1.0
