// An example: a nightly on two GPU agents, merged into one report. It has not been run on a Jenkins server.
// It needs the JUnit, HTML Publisher and Copy Artifact plugins.
pipeline {
  agent none
  triggers { cron('H 2 * * *') }
  options {
    disableConcurrentBuilds()
    // Without the slash, the name would be taken as relative to the job's folder.
    copyArtifactPermission("/${env.JOB_NAME}")
    // No timeout here: it would enclose `post`, and leave it a minute to publish the reports. Each part has its own.
  }

  stages {
    stage('History') {
      agent any
      options { timeout(time: 30, unit: 'MINUTES') }
      steps {
        sh 'rm -f history.sqlite'
        // From the last build that archived one, whether or not its tests passed.
        copyArtifacts projectName: "/${env.JOB_NAME}", selector: lastWithArtifacts(), filter: 'history.sqlite', optional: true
        stash name: 'history', includes: 'history.sqlite', allowEmpty: true
      }
    }

    stage('Test') {
      options { timeout(time: 7, unit: 'HOURS') }  // This one also covers the wait for agents.
      matrix {
        agent { label 'nvidia-gpu' }
        axes {
          axis {
            name 'SHARD'
            values '1', '2'
          }
        }
        stages {
          stage('Shard') {
            steps {
              sh 'rm -rf shards history.sqlite'
              unstash 'history'  // For latency baselines. This copy is not kept.
              // The merged report gives the verdict, so a red shard does not stop the build.
              timeout(time: 6, unit: 'HOURS') {
                sh returnStatus: true, script: '''
                  make nightly ARGS="--require cuda --shard $SHARD/2 --max-time 5h --history history.sqlite --out shards/$SHARD"
                '''
              }
            }
            post {
              always { stash name: "shard-${SHARD}", includes: 'shards/**', allowEmpty: true }
            }
          }
        }
      }
    }
  }

  post {
    always {
      timeout(time: 1, unit: 'HOURS') {
        node('') {
          checkout scm
          sh 'rm -rf shards reports/nightly history.sqlite'
          script {
            for (name in ['history', 'shard-1', 'shard-2']) {
              catchError(buildResult: 'FAILURE') { unstash name }
            }
            // A shard that could not start has no results to merge. Only its own junit.xml says why.
            for (shard in ['shards/1', 'shards/2']) {
              if (!fileExists("${shard}/results.json") && fileExists("${shard}/junit.xml")) {
                junit testResults: "${shard}/junit.xml"
              }
            }
          }
          catchError(buildResult: 'UNSTABLE') {
            sh '''
              make environment
              .venv/bin/suiterun report shards/*/results.json --history history.sqlite --out reports/nightly \\
                --report-url "${BUILD_URL}suiterun"
            '''
          }
          archiveArtifacts artifacts: 'history.sqlite', allowEmptyArchive: true
          // Each reproducer is kept once: as the zip that its page links to, and neither unpacked nor as an attachment.
          publishHTML target: [reportName: 'suiterun', reportDir: 'reports/nightly', reportFiles: 'index.html',
                               includes: '*.*, pages*/**, profiles/**, repro/*.zip',
                               keepAll: true, allowMissing: true, alwaysLinkToLastBuild: true]
          junit testResults: 'reports/nightly/junit.xml'
        }
      }
    }
  }
}
