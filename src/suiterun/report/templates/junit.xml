{# JUnit as Jenkins reads it. It is valid against the xunit plugin's stricter junit-10.xsd too. #}
{% macro reason(tag, kind, message) %}<{{ tag }} type="{{ kind }}" message="{{ message }}">{{ caller() }}</{{ tag }}>{% endmacro %}
{% set counts %}name="{{ suite }}" tests="{{ statuses.total() + errors|length }}" failures="{{ statuses["failed"] }}" errors="{{ statuses["error"] + errors|length }}" time="{{ "%.3f"|format(seconds) }}"{% endset %}
<?xml version="1.0" encoding="UTF-8"?>
<testsuites {{ counts }}>
<testsuite {{ counts }} skipped="{{ statuses["skipped"] + statuses["xfailed"] }}"{% if started %} timestamp="{{ started }}"{% endif %}>
{% for error in errors %}
<testcase classname="{{ suite }}.(run)" name="{{ error.name }}" time="0">{% call reason("error", "run", error.message|first_line) %}{{ error.message }}{% endcall %}</testcase>
{% endfor %}
{% for job, class_name, why, output in cases %}
<testcase classname="{{ class_name }}" name="{{ job.target }}[{{ job.case }}{% if job.latency_job %}::latency{% endif %}]" time="{{ "%.4f"|format(job.seconds + job.load_seconds) }}">
{%- if why %}
{% call reason(why.tag, job.cause, why.message) %}{{ why.text }}{% endcall +%}
{% endif %}
{% for attempt in job.retries %}
{% call reason("flakyFailure" if job.flaky else "rerunFailure", attempt.cause, attempt.message|first_line) %}<stackTrace>{{ attempt.message }}</stackTrace><system-err>{{ inert(attempt.log) }}</system-err>{% endcall +%}
{% endfor %}
{% if output %}
<system-out>{{ output }}</system-out>
{% endif %}
{% if job.log %}
<system-err>{{ inert(job.log) }}</system-err>
{% endif %}
</testcase>
{% endfor %}
</testsuite>
</testsuites>
