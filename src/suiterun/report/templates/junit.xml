<?xml version="1.0" encoding="UTF-8"?>
{% set counts %}tests="{{ jobs|length + errors|length }}" failures="{{ statuses['failed'] }}" errors="{{ statuses['error'] + errors|length }}" time="{{ '%.3f' % seconds }}"{% endset %}
<testsuites name="{{ suite }}" {{ counts }}>
<testsuite name="{{ suite }}" {{ counts }} skipped="{{ statuses['skipped'] + statuses['xfailed'] }}"{% if started %} timestamp="{{ started }}"{% endif %}>
{% for error in errors %}
<testcase classname="{{ suite }}.(run)" name="{{ error.name }}" time="0"><error type="run" message="{{ error.message|first_line }}">{{ error.message }}</error></testcase>
{% endfor %}
{% for job in jobs %}
<testcase classname="{{ classes[job.model] }}" name="{{ job.target }}[{{ job.case }}{% if job.latency_job %}::latency{% endif %}]" time="{{ '%.4f' % (job.seconds + job.load_seconds) }}">
{%- if job.cause %}
  {% if job.cause == "cancelled" %}
<error type="cancelled" message="cancelled: {{ job.message|first_line }}">{{ job.message }}</error>
  {% elif job.red %}
    {% set tag = "failure" if job.status == "failed" else "error" %}
<{{ tag }} type="{{ job.cause }}" message="{{ job.cause }}: {{ (job.triage.summary if job.triage else job.message)|first_line }}">{{ failure_text(job) }}</{{ tag }}>
  {% else %}
    {% set reason = "known failure (%s): %s" % (job.cause, job.known) if job.known else job.message %}
<skipped type="{{ job.cause }}" message="{{ reason|first_line }}">{{ reason }}{% if job.known and job.message %}&#10;{{ job.message }}{% endif %}</skipped>
  {% endif %}
{% endif %}
{% for attempt in job.retries %}
  {% set tag = "flakyFailure" if job.flaky else "rerunFailure" %}
<{{ tag }} type="{{ attempt.cause }}" message="{{ attempt.message|first_line }}"><stackTrace>{{ attempt.message }}</stackTrace><system-err>{{ inert(attempt.log) }}</system-err></{{ tag }}>
{% endfor %}
{% if job.warnings or job.benchmark or job.samples or job.triage or job.before or job.reference == "none" or job.rounding is not none or job.judged is not none or (job.message and not job.cause) %}
<system-out>{{ output(job) }}</system-out>
{% endif %}
{% if job.log %}
<system-err>{{ inert(job.log) }}</system-err>
{% endif %}
</testcase>
{% endfor %}
</testsuite>
</testsuites>
