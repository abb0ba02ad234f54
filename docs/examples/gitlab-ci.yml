# Set the CI/CD variable DSDOCTOR_SOURCE to a git URL or a wheel.
preflight:
  image: python:3.12
  script:
    - pip install "$DSDOCTOR_SOURCE"
    - dsdoctor check --static --script train.sh --format junit --output dsdoctor.xml
  artifacts:
    when: always
    reports:
      junit: dsdoctor.xml
